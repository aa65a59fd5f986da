# MSK, with SCRAM over TLS. Upswell creates its two topics itself.

module "port" {
  source     = "../port"
  name       = "${var.name}-kafka"
  vpc        = var.network.vpc
  from_group = var.network.client_group
  port       = 9096
}

# MSK takes only a secret with this prefix, under a key of the account's own.
module "login" {
  source    = "../secret"
  name      = "AmazonMSK_${var.name}"
  key_arn   = var.key_arn
  given     = { username = var.name }
  generated = ["password"]
}

resource "aws_msk_configuration" "this" {
  name              = var.name
  server_properties = <<-PROPERTIES
    auto.create.topics.enable=false
    default.replication.factor=3
    min.insync.replicas=2
    unclean.leader.election.enable=false
    log.retention.hours=168
  PROPERTIES
}

resource "aws_cloudwatch_log_group" "this" {
  name              = "/${var.name}/kafka"
  kms_key_id        = var.key_arn
  retention_in_days = 30
}

resource "aws_msk_cluster" "this" {
  cluster_name           = var.name
  kafka_version          = "3.9.x.kraft"
  number_of_broker_nodes = length(var.network.subnets) * var.brokers.per_zone

  broker_node_group_info {
    instance_type   = var.brokers.type
    client_subnets  = var.network.subnets
    security_groups = [module.port.group]
    storage_info {
      ebs_storage_info {
        volume_size = var.brokers.disk_gb
      }
    }
  }
  configuration_info {
    arn      = aws_msk_configuration.this.arn
    revision = aws_msk_configuration.this.latest_revision
  }
  client_authentication {
    unauthenticated = false
    sasl {
      scram = true
    }
  }
  encryption_info {
    encryption_at_rest_kms_key_arn = var.key_arn
    encryption_in_transit {
      client_broker = "TLS"
      in_cluster    = true
    }
  }
  logging_info {
    broker_logs {
      cloudwatch_logs {
        enabled   = true
        log_group = aws_cloudwatch_log_group.this.name
      }
    }
  }
}

resource "aws_msk_single_scram_secret_association" "this" {
  cluster_arn = aws_msk_cluster.this.arn
  secret_arn  = module.login.arn
}

output "servers" {
  value      = aws_msk_cluster.this.bootstrap_brokers_sasl_scram
  depends_on = [aws_msk_single_scram_secret_association.this]
}

output "secret_arn" {
  value = module.login.arn
}
