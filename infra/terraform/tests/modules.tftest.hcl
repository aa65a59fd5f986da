mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  name        = "upswell"
  aws         = { account = "111122223333", partition = "aws", region = "us-east-2" }
  key_arn     = "arn:aws:kms:us-east-2:111122223333:key/mock"
  network     = { vpc = "vpc-1", cidr = "10.40.0.0/16", subnets = ["subnet-a", "subnet-b", "subnet-c"], client_group = "sg-1" }
  code_bucket = "code"
  environment = { UPSWELL_KAFKA_TOPIC = "it's" }
  secrets     = { UPSWELL_KAFKA_PASSWORD = { arn = "arn:aws:secretsmanager:us-east-2:111122223333:secret:kafka", field = "password" } }
}

run "network" {
  module {
    source = "./modules/network"
  }
  variables {
    cidr  = "10.40.0.0/16"
    zones = ["us-east-2a", "us-east-2b", "us-east-2c"]
  }
  assert {
    condition     = length(aws_subnet.private) == 3 && alltrue([for zone, table in aws_route_table.private : one(table.route).nat_gateway_id == aws_nat_gateway.this[zone].id])
    error_message = "Each of three zones needs a way out of its own."
  }
  assert {
    condition     = alltrue([for subnet in concat(values(aws_subnet.private), values(aws_subnet.public)) : subnet.map_public_ip_on_launch != true])
    error_message = "No subnet may hand out public addresses."
  }
}

run "encryption" {
  module {
    source = "./modules/encryption"
  }
  assert {
    condition     = aws_kms_key.this.enable_key_rotation
    error_message = "The key must rotate."
  }
}

run "bucket" {
  module {
    source = "./modules/bucket"
  }
  assert {
    condition     = alltrue([for block in ["block_public_acls", "block_public_policy", "ignore_public_acls", "restrict_public_buckets"] : aws_s3_bucket_public_access_block.this[block]])
    error_message = "A bucket must be private."
  }
  assert {
    condition     = one(aws_s3_bucket_server_side_encryption_configuration.this.rule).apply_server_side_encryption_by_default[0].kms_master_key_id == var.key_arn
    error_message = "A bucket must be encrypted with the key."
  }
  assert {
    condition     = jsondecode(aws_s3_bucket_policy.this.policy).Statement[0].Condition.Bool["aws:SecureTransport"] == "false" && aws_s3_bucket.this.force_destroy != true
    error_message = "A bucket must refuse plain HTTP, and its data must survive a destroy."
  }
}

run "kafka" {
  module {
    source = "./modules/kafka"
  }
  variables {
    brokers = { per_zone = 1, type = "kafka.m7g.large", disk_gb = 100 }
  }
  assert {
    condition     = aws_msk_cluster.this.number_of_broker_nodes == 3 && strcontains(aws_msk_configuration.this.server_properties, "min.insync.replicas=2")
    error_message = "An acknowledged post must lie in two of three zones."
  }
  assert {
    condition     = aws_msk_cluster.this.encryption_info[0].encryption_in_transit[0].client_broker == "TLS" && aws_msk_cluster.this.encryption_info[0].encryption_at_rest_kms_key_arn == var.key_arn
    error_message = "Kafka must be encrypted in transit and at rest."
  }
  assert {
    condition     = aws_msk_cluster.this.client_authentication[0].sasl[0].scram && !aws_msk_cluster.this.client_authentication[0].unauthenticated
    error_message = "Kafka must ask for a login."
  }
}

run "keyspaces" {
  module {
    source = "./modules/keyspaces"
  }
  assert {
    condition     = alltrue([for table in aws_keyspaces_table.this : table.ttl[0].status == "ENABLED" && table.encryption_specification[0].kms_key_identifier == var.key_arn])
    error_message = "Every table needs TTL and encryption."
  }
  assert {
    condition     = alltrue([for table in aws_keyspaces_table.this : table.client_side_timestamps[0].status == "ENABLED"])
    error_message = "The late copy of a write must not undo a newer one."
  }
  assert {
    condition     = alltrue([for statement in jsondecode(aws_iam_user_policy.this.policy).Statement : try(statement.Condition.StringEquals["aws:SourceVpce"], "") == aws_vpc_endpoint.this.id if contains(statement.Action, "cassandra:Modify")])
    error_message = "The login must write only through the private endpoint."
  }
  assert {
    condition     = !can(regex("cassandra:(\\*|Create|Drop|Alter)", aws_iam_user_policy.this.policy))
    error_message = "The login must not change the schema."
  }
}

run "spark" {
  module {
    source = "./modules/spark"
  }
  variables {
    runs_stream = true
    workers     = 2
    wheel       = "tests/upswell.whl"
    data_bucket = "data"
  }
  assert {
    condition     = aws_emr_cluster.this.step_concurrency_level == 1 && length(aws_emr_cluster.this.step) == 1
    error_message = "A cluster must run one stream."
  }
  assert {
    condition     = strcontains(aws_emr_cluster.this.bootstrap_action[0].path, sha256(jsonencode([local.files, filesha256(var.wheel)])))
    error_message = "A new wheel or setting must replace the cluster."
  }
  assert {
    condition     = aws_s3_object.files["environment"].content == "UPSWELL_KAFKA_TOPIC='it'\\''s'\nUPSWELL_KAFKA_PASSWORD=$(secret '${var.secrets.UPSWELL_KAFKA_PASSWORD.arn}' password)\n"
    error_message = "Values must be quoted for the shell, and secrets only named."
  }
  assert {
    condition     = jsondecode(aws_emr_security_configuration.this.configuration).EncryptionConfiguration.EnableAtRestEncryption && jsondecode(aws_emr_cluster.this.configurations_json)[1].Properties["spark.network.crypto.enabled"] == "true"
    error_message = "Spark's disks and traffic must be encrypted."
  }
  assert {
    condition     = alltrue([for statement in module.node_role.statements : !contains(statement.Resource, "*") && !strcontains(join(" ", statement.Action), "*")])
    error_message = "The nodes' role must name its actions and resources."
  }
}

run "airflow" {
  module {
    source = "./modules/airflow"
  }
  variables {
    dags_folder = "../../dags"
    cluster_id  = "j-BATCH"
    report_zone = "UTC"
    data_url    = "s3://data/data"
  }
  assert {
    condition     = aws_mwaa_environment.this.webserver_access_mode == "PRIVATE_ONLY" && aws_mwaa_environment.this.kms_key == var.key_arn
    error_message = "Airflow must be private and encrypted."
  }
  assert {
    condition     = length(aws_s3_object.dags) > 0 && aws_mwaa_environment.this.airflow_configuration_options["upswell.emr_cluster"] == "j-BATCH"
    error_message = "Airflow needs the DAGs and their cluster."
  }
  assert {
    condition     = !can(regex("secretsmanager|s3:Put", jsonencode(module.role.statements)))
    error_message = "Airflow must read no secret and write no data."
  }
}

run "api" {
  module {
    source = "./modules/api"
  }
  variables {
    public_subnets  = null
    client_cidrs    = ["10.40.0.0/16"]
    certificate_arn = "arn:aws:acm:us-east-2:111122223333:certificate/mock"
    image           = "111122223333.dkr.ecr.us-east-2.amazonaws.com/team/upswell@sha256:0"
    tasks           = { min = 2, max = 4 }
  }
  assert {
    condition     = aws_appautoscaling_target.this.min_capacity == 2 && aws_ecs_service.this.deployment_minimum_healthy_percent == 100 && length(aws_ecs_service.this.network_configuration[0].subnets) == 3
    error_message = "The API must keep its tasks, in three zones, through a deploy."
  }
  assert {
    condition     = !aws_ecs_service.this.network_configuration[0].assign_public_ip && aws_lb_listener.https.protocol == "HTTPS"
    error_message = "The only way in must be HTTPS through the load balancer."
  }
  assert {
    condition     = jsondecode(aws_ecs_task_definition.this.container_definitions)[0].secrets == [{ name = "UPSWELL_KAFKA_PASSWORD", valueFrom = "${var.secrets.UPSWELL_KAFKA_PASSWORD.arn}:password::" }]
    error_message = "Secrets must be passed by reference."
  }
  assert {
    condition     = aws_ecs_task_definition.this.task_role_arn == null && one(module.execution_role.statements[1].Resource) == "arn:aws:ecr:us-east-2:111122223333:repository/team/upswell"
    error_message = "The API must have no role, and pull only its own image."
  }
}

run "alarms" {
  module {
    source = "./modules/alarms"
  }
  variables {
    emails     = []
    brokers    = 3
    api        = { load_balancer = "app/upswell", target_group = "targetgroup/upswell", log_group = "/upswell/api" }
    live_table = { Keyspace = "upswell", TableName = "live_views" }
  }
  assert {
    condition     = alltrue([for alarm in aws_cloudwatch_metric_alarm.this : one(alarm.alarm_actions) == aws_sns_topic.this.arn])
    error_message = "Every alarm must reach the topic."
  }
  assert {
    condition     = aws_cloudwatch_metric_alarm.this["stale"].treat_missing_data == "breaching"
    error_message = "Silence must count as stale."
  }
}
