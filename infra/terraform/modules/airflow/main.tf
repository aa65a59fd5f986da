# MWAA with Upswell's DAGs. It only adds steps to the batch cluster, so it holds no password and reads no data.

locals {
  bucket_arn = "arn:${var.aws.partition}:s3:::${var.code_bucket}"
  in_account = "${var.aws.region}:${var.aws.account}"
}

resource "aws_s3_object" "dags" {
  for_each    = fileset(var.dags_folder, "*.py")
  bucket      = var.code_bucket
  key         = "dags/${each.key}"
  source      = "${var.dags_folder}/${each.key}"
  source_hash = filesha256("${var.dags_folder}/${each.key}")
}

module "role" {
  source   = "../role"
  name     = "${var.name}-airflow"
  services = ["airflow.amazonaws.com", "airflow-env.amazonaws.com"]
  statements = [
    {
      Action   = [for action in ["AddJobFlowSteps", "CancelSteps", "DescribeCluster", "DescribeStep", "ListSteps"] : "elasticmapreduce:${action}"]
      Resource = ["arn:${var.aws.partition}:elasticmapreduce:${local.in_account}:cluster/${var.cluster_id}"]
    },
    { Action = ["s3:GetBucket*", "s3:List*", "s3:GetObject*"], Resource = [local.bucket_arn, "${local.bucket_arn}/dags/*"] },
    { Action = ["airflow:PublishMetrics"], Resource = ["arn:${var.aws.partition}:airflow:${local.in_account}:environment/${var.name}"] },
    {
      Action   = [for action in ["CreateLogGroup", "CreateLogStream", "PutLogEvents", "GetLogEvents", "GetLogRecord", "GetLogGroupFields", "GetQueryResults"] : "logs:${action}"]
      Resource = ["arn:${var.aws.partition}:logs:${local.in_account}:log-group:airflow-${var.name}-*"]
    },
    # These take no resource.
    { Action = ["logs:DescribeLogGroups", "cloudwatch:PutMetricData", "s3:GetAccountPublicAccessBlock"], Resource = ["*"] },
    # The queue lies in an account of the service's.
    {
      Action   = [for action in ["ChangeMessageVisibility", "DeleteMessage", "GetQueueAttributes", "GetQueueUrl", "ReceiveMessage", "SendMessage"] : "sqs:${action}"]
      Resource = ["arn:${var.aws.partition}:sqs:${var.aws.region}:*:airflow-celery-*"]
    },
    {
      Action    = ["kms:Decrypt", "kms:DescribeKey", "kms:Encrypt", "kms:GenerateDataKey*"]
      Resource  = [var.key_arn]
      Condition = { StringEquals = { "kms:ViaService" = [for service in ["s3", "sqs"] : "${service}.${var.aws.region}.amazonaws.com"] } }
    },
  ]
}

resource "aws_security_group" "this" {
  name        = "${var.name}-airflow"
  description = "The parts of Airflow, and its web interface"
  vpc_id      = var.network.vpc
  ingress {
    protocol  = "-1"
    from_port = 0
    to_port   = 0
    self      = true
  }
  ingress {
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = [var.network.cidr]
  }
  egress {
    protocol  = "-1"
    from_port = 0
    to_port   = 0
    self      = true
  }
  egress {
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = ["0.0.0.0/0"]
  }
}

resource "aws_mwaa_environment" "this" {
  name                  = var.name
  airflow_version       = "3.2.1"
  environment_class     = "mw1.small"
  max_workers           = 2
  execution_role_arn    = module.role.arn
  kms_key               = var.key_arn
  source_bucket_arn     = local.bucket_arn
  dag_s3_path           = "dags/"
  webserver_access_mode = "PRIVATE_ONLY"

  airflow_configuration_options = {
    "core.dags_are_paused_at_creation" = "False"
    "upswell.command"                  = "/usr/local/bin/upswell-submit"
    "upswell.data_url"                 = var.data_url
    "upswell.emr_cluster"              = var.cluster_id
    "upswell.report_zone"              = var.report_zone
  }
  network_configuration {
    subnet_ids         = slice(var.network.subnets, 0, 2) # MWAA takes exactly two
    security_group_ids = [aws_security_group.this.id]
  }
  logging_configuration {
    task_logs {
      enabled   = true
      log_level = "INFO"
    }
    dag_processing_logs {
      enabled   = true
      log_level = "WARNING"
    }
    scheduler_logs {
      enabled   = true
      log_level = "WARNING"
    }
  }
  depends_on = [aws_s3_object.dags]
}

output "url" {
  value = "https://${aws_mwaa_environment.this.webserver_url}"
}
