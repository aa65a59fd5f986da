# A role that AWS services assume, with what it is allowed.

resource "aws_iam_role" "this" {
  name = var.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = var.services } }]
  })
}

resource "aws_iam_role_policy" "this" {
  role = aws_iam_role.this.name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in var.statements : merge({ Effect = "Allow" }, statement)]
  })
}

output "arn" {
  value      = aws_iam_role.this.arn
  depends_on = [aws_iam_role_policy.this]
}

output "name" {
  value      = aws_iam_role.this.name
  depends_on = [aws_iam_role_policy.this]
}

output "statements" {
  value = jsondecode(aws_iam_role_policy.this.policy).Statement
}
