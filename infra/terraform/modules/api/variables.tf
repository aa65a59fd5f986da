variable "name" { type = string }
variable "aws" { type = object({ account = string, partition = string, region = string }) }
variable "key_arn" { type = string }
variable "network" { type = object({ vpc = string, cidr = string, subnets = list(string), client_group = string }) }
variable "public_subnets" { type = list(string) }
variable "client_cidrs" { type = list(string) }
variable "certificate_arn" { type = string }
variable "image" { type = string }
variable "tasks" { type = object({ min = number, max = number }) }
variable "environment" { type = map(string) }
variable "secrets" { type = map(object({ arn = string, field = string })) }
