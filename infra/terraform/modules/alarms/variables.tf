variable "name" { type = string }
variable "key_arn" { type = string }
variable "emails" { type = set(string) }
variable "api" { type = object({ load_balancer = string, target_group = string, log_group = string }) }
variable "brokers" { type = number }
variable "live_table" { type = map(string) }
