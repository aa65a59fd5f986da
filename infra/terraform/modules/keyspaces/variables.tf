variable "name" { type = string }
variable "aws" { type = object({ account = string, partition = string, region = string }) }
variable "key_arn" { type = string }
variable "network" { type = object({ vpc = string, cidr = string, subnets = list(string), client_group = string }) }
