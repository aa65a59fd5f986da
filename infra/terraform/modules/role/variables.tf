variable "name" { type = string }
variable "services" { type = list(string) }
variable "statements" { type = any }
