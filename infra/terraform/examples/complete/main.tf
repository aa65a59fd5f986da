terraform {
  required_version = ">= 1.11"
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.46" }
  }
  # The state holds passwords. Keep it in an encrypted backend.
}

provider "aws" {
  region = "us-east-2"
}

variable "image" {
  description = "The API's image in ECR."
  type        = string
}

variable "domain" {
  description = "The API's host name."
  type        = string
}

variable "certificate_arn" {
  description = "An ACM certificate for the domain."
  type        = string
}

variable "wheel" {
  description = "The path of Upswell's wheel."
  type        = string
}

module "upswell" {
  source          = "../.."
  zones           = ["us-east-2a", "us-east-2b", "us-east-2c"]
  image           = var.image
  wheel           = var.wheel
  domain          = var.domain
  certificate_arn = var.certificate_arn
  settings        = { min_authors = 10, report_zone = "America/New_York" }
}

output "upswell" {
  description = "Addresses and ids."
  value       = module.upswell
}
