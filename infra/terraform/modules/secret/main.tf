# A JSON secret in Secrets Manager.

data "aws_secretsmanager_random_password" "this" {
  for_each            = var.generated
  password_length     = 48
  exclude_punctuation = true
}

resource "aws_secretsmanager_secret" "this" {
  name_prefix = "${var.name}-"
  kms_key_id  = var.key_arn
}

resource "terraform_data" "given" {
  triggers_replace = sha256(jsonencode(var.given))
}

resource "aws_secretsmanager_secret_version" "this" {
  secret_id     = aws_secretsmanager_secret.this.id
  secret_string = jsonencode(merge(var.given, { for field, made in data.aws_secretsmanager_random_password.this : field => made.random_password }))
  lifecycle {
    ignore_changes       = [secret_string] # the data source gives a new value on every plan
    replace_triggered_by = [terraform_data.given]
  }
}

output "arn" {
  value      = aws_secretsmanager_secret.this.arn
  depends_on = [aws_secretsmanager_secret_version.this]
}
