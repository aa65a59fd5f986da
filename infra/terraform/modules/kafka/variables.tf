variable "name" { type = string }
variable "key_arn" { type = string }
variable "network" { type = object({ vpc = string, cidr = string, subnets = list(string), client_group = string }) }
variable "brokers" { type = object({ per_zone = number, type = string, disk_gb = number }) }
