# The API on Fargate. Its tasks have no role: they speak only to Kafka and Keyspaces.

locals {
  port        = 8000
  image       = regex("^(?P<account>\\d+)\\.dkr\\.ecr\\.(?P<region>[^.]+)\\.[^/]+/(?P<repository>[^:@]+)", var.image)
  environment = merge(var.environment, { UPSWELL_HOST = "0.0.0.0", UPSWELL_PORT = tostring(local.port) })
  container = {
    image                  = var.image
    readonlyRootFilesystem = true
    linuxParameters        = { capabilities = { drop = ["ALL"] } }
    logConfiguration = {
      logDriver = "awslogs"
      options   = { awslogs-group = aws_cloudwatch_log_group.this.name, awslogs-region = var.aws.region, awslogs-stream-prefix = "task" }
    }
  }
}

resource "aws_cloudwatch_log_group" "this" {
  name              = "/${var.name}/api"
  kms_key_id        = var.key_arn
  retention_in_days = 30
}

module "execution_role" {
  source   = "../role"
  name     = "${var.name}-api-execution"
  services = ["ecs-tasks.amazonaws.com"]
  statements = [
    { Action = ["ecr:GetAuthorizationToken"], Resource = ["*"] }, # it takes no resource
    {
      Action   = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
      Resource = ["arn:${var.aws.partition}:ecr:${local.image.region}:${local.image.account}:repository/${local.image.repository}"]
    },
    { Action = ["logs:CreateLogStream", "logs:PutLogEvents"], Resource = ["${aws_cloudwatch_log_group.this.arn}:*"] },
    { Action = ["secretsmanager:GetSecretValue"], Resource = distinct([for secret in var.secrets : secret.arn]) },
    { Action = ["kms:Decrypt"], Resource = [var.key_arn] },
  ]
}

resource "aws_ecs_cluster" "this" {
  name = var.name
}

resource "aws_ecs_task_definition" "this" {
  family                   = "${var.name}-api"
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = 1024
  memory                   = 2048
  execution_role_arn       = module.execution_role.arn
  volume {
    name = "tmp"
  }
  container_definitions = jsonencode([
    merge(local.container, {
      name         = "api"
      essential    = true
      portMappings = [{ containerPort = local.port }]
      mountPoints  = [{ sourceVolume = "tmp", containerPath = "/tmp" }]
      environment  = [for name, value in local.environment : { name = name, value = value }]
      secrets      = [for name, secret in var.secrets : { name = name, valueFrom = "${secret.arn}:${secret.field}::" }]
    }),
    merge(local.container, {
      name          = "freshness"
      essential     = false
      restartPolicy = { enabled = true }
      entryPoint    = ["python", "-c", file("${path.module}/freshness.py")]
      command       = [tostring(local.port)]
    }),
  ])
}

resource "aws_ecs_service" "this" {
  name                               = "api"
  cluster                            = aws_ecs_cluster.this.id
  task_definition                    = aws_ecs_task_definition.this.arn
  launch_type                        = "FARGATE"
  desired_count                      = var.tasks.min
  availability_zone_rebalancing      = "ENABLED"
  deployment_minimum_healthy_percent = 100
  deployment_maximum_percent         = 200
  health_check_grace_period_seconds  = 60

  deployment_circuit_breaker {
    enable   = true
    rollback = true
  }
  network_configuration {
    subnets          = var.network.subnets
    security_groups  = [module.port.group, var.network.client_group]
    assign_public_ip = false
  }
  load_balancer {
    target_group_arn = aws_lb_target_group.this.arn
    container_name   = "api"
    container_port   = local.port
  }
  lifecycle {
    ignore_changes = [desired_count] # scaling owns it
  }
  depends_on = [aws_lb_listener.https]
}

resource "aws_appautoscaling_target" "this" {
  service_namespace  = "ecs"
  scalable_dimension = "ecs:service:DesiredCount"
  resource_id        = "service/${aws_ecs_cluster.this.name}/${aws_ecs_service.this.name}"
  min_capacity       = var.tasks.min
  max_capacity       = var.tasks.max
}

resource "aws_appautoscaling_policy" "this" {
  name               = "${var.name}-api"
  policy_type        = "TargetTrackingScaling"
  service_namespace  = aws_appautoscaling_target.this.service_namespace
  scalable_dimension = aws_appautoscaling_target.this.scalable_dimension
  resource_id        = aws_appautoscaling_target.this.resource_id
  target_tracking_scaling_policy_configuration {
    target_value = 50 # so that two zones can carry the load of three
    predefined_metric_specification {
      predefined_metric_type = "ECSServiceAverageCPUUtilization"
    }
  }
}

output "monitoring" {
  value = {
    load_balancer = aws_lb.this.arn_suffix
    target_group  = aws_lb_target_group.this.arn_suffix
    log_group     = aws_cloudwatch_log_group.this.name
  }
}
