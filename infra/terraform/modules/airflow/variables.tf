variable "name" { type = string }
variable "aws" { type = object({ account = string, partition = string, region = string }) }
variable "key_arn" { type = string }
variable "network" { type = object({ vpc = string, cidr = string, subnets = list(string), client_group = string }) }
variable "code_bucket" { type = string }
variable "dags_folder" { type = string }
variable "cluster_id" { type = string }
variable "report_zone" { type = string }
variable "data_url" { type = string }
