variable "name" { type = string }
variable "vpc" { type = string }
variable "port" { type = number }
variable "from_group" { type = string }
