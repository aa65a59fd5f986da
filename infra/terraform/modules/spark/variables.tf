variable "name" { type = string }
variable "aws" { type = object({ account = string, partition = string, region = string }) }
variable "key_arn" { type = string }
variable "network" { type = object({ vpc = string, cidr = string, subnets = list(string), client_group = string }) }
variable "runs_stream" { type = bool }
variable "workers" { type = number }
variable "wheel" { type = string }
variable "code_bucket" { type = string }
variable "data_bucket" { type = string }
variable "environment" { type = map(string) }
variable "secrets" { type = map(object({ arn = string, field = string })) }
