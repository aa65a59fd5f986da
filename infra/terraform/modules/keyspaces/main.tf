# Amazon Keyspaces, reached through a private endpoint. It creates tables in the background and needs TTL
# switched on for each, so they are made here and not by Upswell.

locals {
  tables     = ["state", "live_views", "batch_views", "reports", "moderation"]
  arn_prefix = "arn:${var.aws.partition}:cassandra:${var.aws.region}:${var.aws.account}:/keyspace"
}

resource "aws_keyspaces_keyspace" "this" {
  name = var.name
}

resource "aws_keyspaces_table" "this" {
  for_each      = toset(local.tables)
  keyspace_name = aws_keyspaces_keyspace.this.name
  table_name    = each.key

  schema_definition {
    dynamic "column" {
      for_each = { name = "text", key = "text", part = "text", value = "blob" }
      content {
        name = column.key
        type = column.value
      }
    }
    partition_key {
      name = "name"
    }
    partition_key {
      name = "key"
    }
    clustering_key {
      name     = "part"
      order_by = "ASC"
    }
  }
  ttl {
    status = "ENABLED"
  }
  # A slow write is sent twice, and its late copy must not undo a newer one.
  client_side_timestamps {
    status = "ENABLED"
  }
  capacity_specification {
    throughput_mode = "PAY_PER_REQUEST"
  }
  encryption_specification {
    type               = "CUSTOMER_MANAGED_KMS_KEY"
    kms_key_identifier = var.key_arn
  }
  point_in_time_recovery {
    status = each.key == "live_views" ? "DISABLED" : "ENABLED"
  }
}

module "port" {
  source     = "../port"
  name       = "${var.name}-keyspaces"
  vpc        = var.network.vpc
  from_group = var.network.client_group
  port       = 9142
}

resource "aws_vpc_endpoint" "this" {
  vpc_id              = var.network.vpc
  service_name        = "com.amazonaws.${var.aws.region}.cassandra"
  vpc_endpoint_type   = "Interface"
  subnet_ids          = var.network.subnets
  security_group_ids  = [module.port.group]
  private_dns_enabled = true
}

# Upswell logs in with a name and a password, which only a user can have.
resource "aws_iam_user" "this" {
  name = "${var.name}-keyspaces"
}

resource "aws_iam_service_specific_credential" "this" {
  user_name    = aws_iam_user.this.name
  service_name = "cassandra.amazonaws.com"
}

resource "aws_iam_user_policy" "this" {
  user = aws_iam_user.this.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect    = "Allow"
        Action    = ["cassandra:Select", "cassandra:Modify"]
        Resource  = ["${local.arn_prefix}/${var.name}/table/*"]
        Condition = { StringEquals = { "aws:SourceVpce" = aws_vpc_endpoint.this.id } }
      },
      { Effect = "Allow", Action = ["cassandra:Select"], Resource = ["${local.arn_prefix}/system*"] },
      # Keyspaces uses these to tell the driver of the endpoint's other zones. They take no resource.
      { Effect = "Allow", Action = ["ec2:DescribeNetworkInterfaces", "ec2:DescribeVpcEndpoints"], Resource = ["*"] },
      {
        Effect    = "Allow"
        Action    = ["kms:Decrypt"]
        Resource  = [var.key_arn]
        Condition = { StringEquals = { "kms:ViaService" = "cassandra.${var.aws.region}.amazonaws.com" } }
      },
    ]
  })
}

module "login" {
  source  = "../secret"
  name    = "${var.name}-keyspaces"
  key_arn = var.key_arn
  given = {
    username = aws_iam_service_specific_credential.this.service_user_name
    password = aws_iam_service_specific_credential.this.service_password
  }
}

output "hosts" {
  value      = "cassandra.${var.aws.region}.amazonaws.com:9142"
  depends_on = [aws_vpc_endpoint.this, aws_iam_user_policy.this]
}

output "keyspace" {
  value      = aws_keyspaces_keyspace.this.name
  depends_on = [aws_keyspaces_table.this]
}

output "secret_arn" {
  value = module.login.arn
}
