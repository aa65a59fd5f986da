variable "name" { type = string }
variable "aws" { type = object({ account = string, partition = string, region = string }) }
variable "cidr" { type = string }
variable "zones" { type = list(string) }
