data "aws_caller_identity" "this" {}
data "aws_partition" "this" {}
data "aws_region" "this" {}

locals {
  aws = {
    account   = data.aws_caller_identity.this.account_id
    partition = data.aws_partition.this.partition
    region    = data.aws_region.this.region
  }
  environment = merge(
    {
      UPSWELL_KAFKA_PARTITIONS = "12"
      UPSWELL_SHARDS           = tostring(4 * var.spark_workers.stream)
      UPSWELL_REPORT_ZONE      = "UTC"
      UPSWELL_PUBLIC_URL       = "https://${var.domain}"
    },
    { for key, value in var.settings : "UPSWELL_${upper(key)}" => value },
    {
      AWS_REGION                    = local.aws.region
      UPSWELL_DATA_URL              = "s3://${module.data.name}/data"
      UPSWELL_KAFKA_SERVERS         = module.kafka.servers
      UPSWELL_KAFKA_PROTOCOL        = "SASL_SSL"
      UPSWELL_KAFKA_MECHANISM       = "SCRAM-SHA-512"
      UPSWELL_CASSANDRA_HOSTS       = module.keyspaces.hosts
      UPSWELL_CASSANDRA_KEYSPACE    = module.keyspaces.keyspace
      UPSWELL_CASSANDRA_TLS         = "true"
      UPSWELL_CASSANDRA_CONSISTENCY = "LOCAL_QUORUM"
    },
  )
  logins = {
    UPSWELL_KAFKA_USER         = { arn = module.kafka.secret_arn, field = "username" }
    UPSWELL_KAFKA_PASSWORD     = { arn = module.kafka.secret_arn, field = "password" }
    UPSWELL_CASSANDRA_USER     = { arn = module.keyspaces.secret_arn, field = "username" }
    UPSWELL_CASSANDRA_PASSWORD = { arn = module.keyspaces.secret_arn, field = "password" }
  }
  tokens = {
    UPSWELL_INGEST_TOKEN = { arn = module.tokens.arn, field = "ingest" }
    UPSWELL_ADMIN_TOKEN  = { arn = module.tokens.arn, field = "admin" }
  }
}

module "encryption" {
  source = "./modules/encryption"
  name   = var.name
  aws    = local.aws
}

module "network" {
  source = "./modules/network"
  name   = var.name
  aws    = local.aws
  cidr   = var.cidr
  zones  = var.zones
}

module "data" {
  source  = "./modules/bucket"
  name    = "${var.name}-data-${local.aws.account}-${local.aws.region}"
  key_arn = module.encryption.key_arn
}

module "code" {
  source  = "./modules/bucket"
  name    = "${var.name}-code-${local.aws.account}-${local.aws.region}"
  key_arn = module.encryption.key_arn
}

module "tokens" {
  source    = "./modules/secret"
  name      = "${var.name}-tokens"
  key_arn   = module.encryption.key_arn
  generated = ["ingest", "admin"]
}

module "kafka" {
  source  = "./modules/kafka"
  name    = var.name
  key_arn = module.encryption.key_arn
  network = module.network.private
  brokers = var.brokers
}

module "keyspaces" {
  source  = "./modules/keyspaces"
  name    = var.name
  aws     = local.aws
  key_arn = module.encryption.key_arn
  network = module.network.private
}

# A cluster to each layer, so that a backfill can't starve the live lists.
module "spark" {
  for_each    = { stream = var.spark_workers.stream, batch = var.spark_workers.batch }
  source      = "./modules/spark"
  name        = "${var.name}-${each.key}"
  aws         = local.aws
  key_arn     = module.encryption.key_arn
  network     = module.network.private
  runs_stream = each.key == "stream"
  workers     = each.value
  wheel       = var.wheel
  code_bucket = module.code.name
  data_bucket = module.data.name
  environment = local.environment
  secrets     = local.logins
}

module "airflow" {
  source      = "./modules/airflow"
  name        = var.name
  aws         = local.aws
  key_arn     = module.encryption.key_arn
  network     = module.network.private
  code_bucket = module.code.name
  dags_folder = "${path.module}/../../dags"
  cluster_id  = module.spark["batch"].cluster_id
  report_zone = local.environment.UPSWELL_REPORT_ZONE
  data_url    = local.environment.UPSWELL_DATA_URL
}

module "api" {
  source          = "./modules/api"
  name            = var.name
  aws             = local.aws
  key_arn         = module.encryption.key_arn
  network         = module.network.private
  public_subnets  = var.public ? module.network.public_subnets : null
  client_cidrs    = coalesce(var.client_cidrs, [var.public ? "0.0.0.0/0" : var.cidr])
  certificate_arn = var.certificate_arn
  image           = var.image
  tasks           = var.api_tasks
  environment     = local.environment
  secrets         = merge(local.logins, local.tokens)
}

module "alarms" {
  source     = "./modules/alarms"
  name       = var.name
  key_arn    = module.encryption.key_arn
  emails     = var.alarm_emails
  api        = module.api.monitoring
  brokers    = 3 * var.brokers.per_zone
  live_table = { Keyspace = module.keyspaces.keyspace, TableName = "live_views" }
}
