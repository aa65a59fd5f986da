# What a node installs. The folder is named after its content, so any change makes a new cluster.

locals {
  environment_file = join("", concat(
    [for name, value in var.environment : "${name}='${replace(value, "'", "'\\''")}'\n"],
    [for name, secret in var.secrets : "${name}=$(secret '${secret.arn}' ${secret.field})\n"],
  ))
  files = {
    "install.sh"     = file("${path.module}/install.sh")
    "upswell-submit" = file("${path.module}/upswell-submit")
    "main.py"        = "from upswell.cli import main\n\nmain()\n"
    "environment"    = local.environment_file
  }
  release     = "releases/${var.name}/${sha256(jsonencode([local.files, filesha256(var.wheel)]))}"
  release_url = "s3://${var.code_bucket}/${local.release}"
}

resource "aws_s3_object" "files" {
  for_each = local.files
  bucket   = var.code_bucket
  key      = "${local.release}/${each.key}"
  content  = each.value
}

resource "aws_s3_object" "wheel" {
  bucket = var.code_bucket
  key    = "${local.release}/${basename(var.wheel)}"
  source = var.wheel
}
