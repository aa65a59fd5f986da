variable "name" {
  description = "The prefix of every resource's name, and the keyspace."
  type        = string
  default     = "upswell"
  validation {
    condition     = can(regex("^[a-z][a-z0-9]{2,15}$", var.name))
    error_message = "name must be 3 to 16 lower-case letters and digits, starting with a letter."
  }
}

variable "zones" {
  description = "Three availability zones of the provider's region."
  type        = list(string)
  validation {
    condition     = length(var.zones) == 3 && length(distinct(var.zones)) == 3
    error_message = "zones must name three different availability zones."
  }
}

variable "cidr" {
  description = "The VPC's addresses."
  type        = string
  default     = "10.40.0.0/16"
}

variable "image" {
  description = "The API's image in ECR, built from the Dockerfile, with a tag or digest."
  type        = string
  validation {
    condition     = can(regex("^\\d{12}\\.dkr\\.ecr\\.[a-z0-9-]+\\.[a-z.]+/[^:@]+[:@].+$", var.image))
    error_message = "image must be the URI of an image in ECR, with a tag or digest."
  }
}

variable "wheel" {
  description = "The path of Upswell's wheel, from `uv build`."
  type        = string
  validation {
    condition     = endswith(var.wheel, ".whl") && fileexists(var.wheel)
    error_message = "wheel must be the path of a .whl file. Make it with `uv build`."
  }
}

variable "domain" {
  description = "The API's host name. Point it at the output `load_balancer`."
  type        = string
}

variable "certificate_arn" {
  description = "An ACM certificate for the domain."
  type        = string
}

variable "public" {
  description = "Put the load balancer on the internet."
  type        = bool
  default     = false
}

variable "client_cidrs" {
  description = "Who may reach the API. Default: the VPC, or everyone if it is public."
  type        = list(string)
  default     = null
}

variable "api_tasks" {
  description = "The least and most API tasks, of one core each."
  type        = object({ min = number, max = number })
  default     = { min = 3, max = 12 }
  validation {
    condition     = var.api_tasks.min >= 2 && var.api_tasks.max >= var.api_tasks.min
    error_message = "api_tasks needs a min of at least 2, and a max that is no smaller."
  }
}

variable "brokers" {
  description = "Kafka's brokers."
  type        = object({ per_zone = optional(number, 1), type = optional(string, "kafka.m7g.large"), disk_gb = optional(number, 1000) })
  default     = {}
}

variable "spark_workers" {
  description = "Worker nodes of each layer, of 4 cores and 32 GB."
  type        = object({ stream = optional(number, 2), batch = optional(number, 2) })
  default     = {}
}

variable "settings" {
  description = "More of Upswell's settings, by their names in upswell.toml. Not for secrets."
  type        = map(string)
  default     = {}
  validation {
    condition     = alltrue([for key in keys(var.settings) : can(regex("^[a-z_0-9]+$", key)) && !can(regex("password|token", key))])
    error_message = "settings takes lower-case names such as min_authors. Passwords and tokens lie in Secrets Manager."
  }
}

variable "alarm_emails" {
  description = "Who hears of alarms. Each address must confirm by mail."
  type        = set(string)
  default     = []
}
