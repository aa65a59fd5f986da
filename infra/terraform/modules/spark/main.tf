# An EMR cluster with Upswell on it. It runs the stream, or waits for Airflow's steps.

locals {
  release_label = "emr-spark-8.1.0"
  spark_version = "4.1.1"
  spark_defaults = {
    "spark.jars.packages" = "org.apache.spark:spark-sql-kafka-0-10_2.13:${local.spark_version}"
    # The work is done in Python, so most of the memory lies outside the heap.
    "spark.executor.instances"          = tostring(var.workers)
    "spark.executor.cores"              = "4"
    "spark.executor.memory"             = "6g"
    "spark.executor.memoryOverhead"     = "16g"
    "spark.driver.memory"               = "4g"
    "spark.dynamicAllocation.enabled"   = "false"
    "spark.shuffle.service.enabled"     = "false"
    "spark.authenticate"                = "true"
    "spark.log.level"                   = "WARN"
    "spark.network.crypto.enabled"      = "true"
    "spark.eventLog.enabled"            = tostring(!var.runs_stream) # a stream's would grow for ever
    "spark.executorEnv.AWS_REGION"      = var.aws.region
    "spark.executorEnv.NUMBA_CACHE_DIR" = "/tmp/upswell-numba"
  }
  forever = "while true; do /usr/local/bin/upswell-submit stream; sleep 10; done"
}

resource "aws_emr_cluster" "this" {
  name                              = var.name
  release_label                     = local.release_label
  applications                      = ["Spark"]
  service_role                      = module.service_role.arn
  security_configuration            = aws_emr_security_configuration.this.name
  log_uri                           = "s3://${var.data_bucket}/logs/${var.name}/"
  ebs_root_volume_size              = 40
  keep_job_flow_alive_when_no_steps = true
  unhealthy_node_replacement        = true
  step_concurrency_level            = 1
  tags                              = local.tags

  configurations_json = jsonencode([
    { Classification = "delta-defaults", Properties = { "delta.enabled" = "true" } },
    { Classification = "spark-defaults", Properties = local.spark_defaults },
  ])

  # A cluster lies in one zone. EMR picks among these when it starts.
  ec2_attributes {
    subnet_ids                        = var.network.subnets
    instance_profile                  = aws_iam_instance_profile.node.arn
    emr_managed_master_security_group = aws_security_group.this["primary"].id
    emr_managed_slave_security_group  = aws_security_group.this["workers"].id
    service_access_security_group     = aws_security_group.this["service"].id
    additional_master_security_groups = var.network.client_group
    additional_slave_security_groups  = var.network.client_group
  }
  master_instance_fleet {
    target_on_demand_capacity = 1
    instance_type_configs {
      instance_type = "m7i.xlarge"
    }
  }
  core_instance_fleet {
    target_on_demand_capacity = var.workers
    instance_type_configs {
      instance_type = "r7i.xlarge"
      ebs_config {
        size = 250
        type = "gp3"
      }
    }
  }
  bootstrap_action {
    name = "Install Upswell"
    path = "${local.release_url}/install.sh"
    args = [local.release_url]
  }
  step = var.runs_stream ? [{
    name              = "upswell stream"
    action_on_failure = "TERMINATE_CLUSTER"
    hadoop_jar_step   = [{ jar = "command-runner.jar", args = ["bash", "-c", local.forever], main_class = null, properties = {} }]
  }] : []

  lifecycle {
    # A deploy ends the old stream before it starts the new one.
    create_before_destroy = false
    ignore_changes        = [step] # Airflow adds its own
  }
  depends_on = [
    aws_s3_object.files,
    aws_s3_object.wheel,
    aws_iam_role_policy_attachment.service,
    aws_vpc_security_group_ingress_rule.service,
    aws_vpc_security_group_egress_rule.within_vpc,
  ]
}

output "cluster_id" {
  value = aws_emr_cluster.this.id
}

output "steps" {
  value = aws_emr_cluster.this.step[*].name
}
