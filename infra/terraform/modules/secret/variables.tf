variable "name" { type = string }
variable "key_arn" { type = string }

variable "given" {
  description = "Fields with a known value."
  type        = map(string)
  default     = {}
}

variable "generated" {
  description = "Fields that get a random value, once."
  type        = set(string)
  default     = []
}
