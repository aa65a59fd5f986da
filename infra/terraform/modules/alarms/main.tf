locals {
  load_balancer = { LoadBalancer = var.api.load_balancer }
  targets       = merge(local.load_balancer, { TargetGroup = var.api.target_group })
  kafka         = { "Cluster Name" = var.name }
  usual         = { statistic = "Maximum", dimensions = {}, comparison = "GreaterThanThreshold", limit = 0, minutes = 5, no_data = "notBreaching" }
  alarms = merge(
    {
      stale = {
        meaning = "The live lists are stale. See the stream cluster's step."
        metric  = [var.name, "stale"], no_data = "breaching"
      }
      batch-late = {
        meaning = "No exact counts were published for three hours. See Airflow."
        metric  = [var.name, "batchAgeHours"], limit = 3, minutes = 15
      }
      api-tasks = {
        meaning   = "Fewer than two API tasks are healthy."
        metric    = ["AWS/ApplicationELB", "HealthyHostCount"], dimensions = local.targets
        statistic = "Minimum", comparison = "LessThanThreshold", limit = 2, minutes = 2, no_data = "breaching"
      }
      api-errors = {
        meaning = "The API answers with errors. /readyz names the server that it can't reach."
        metric  = ["AWS/ApplicationELB", "HTTPCode_Target_5XX_Count"], dimensions = local.targets, statistic = "Sum", limit = 10
      }
      api-unreachable = {
        meaning = "The load balancer gets no answer from the API."
        metric  = ["AWS/ApplicationELB", "HTTPCode_ELB_5XX_Count"], dimensions = local.load_balancer, statistic = "Sum", limit = 10
      }
      api-slow = {
        meaning = "Answers take over 100 ms on average."
        metric  = ["AWS/ApplicationELB", "TargetResponseTime"], dimensions = local.targets, statistic = "Average", limit = 0.1
      }
      kafka-offline = {
        meaning = "A Kafka partition has no leader."
        metric  = ["AWS/Kafka", "OfflinePartitionsCount"], dimensions = local.kafka, minutes = 2
      }
      keyspaces-throttled = {
        meaning = "Keyspaces turns down writes of the live views."
        metric  = ["AWS/Cassandra", "WriteThrottleEvents"], dimensions = merge(var.live_table, { Operation = "INSERT" }), statistic = "Sum"
      }
    },
    {
      for broker in range(1, var.brokers + 1) : "kafka-disk-${broker}" => {
        meaning = "A broker's disk is 75% full. Raise brokers.disk_gb."
        metric  = ["AWS/Kafka", "KafkaDataLogsDiskUsed"], dimensions = merge(local.kafka, { "Broker ID" = tostring(broker) }), limit = 75
      }
    },
  )
}

resource "aws_sns_topic" "this" {
  name              = "${var.name}-alarms"
  kms_master_key_id = var.key_arn
}

resource "aws_sns_topic_subscription" "email" {
  for_each  = var.emails
  topic_arn = aws_sns_topic.this.arn
  protocol  = "email"
  endpoint  = each.key
}

resource "aws_cloudwatch_log_metric_filter" "freshness" {
  for_each       = toset(["stale", "batchAgeHours"])
  name           = each.key
  log_group_name = var.api.log_group
  pattern        = "{ $.${each.key} >= 0 }"
  metric_transformation {
    namespace = var.name
    name      = each.key
    value     = "$.${each.key}"
  }
}

resource "aws_cloudwatch_metric_alarm" "this" {
  for_each            = { for name, alarm in local.alarms : name => merge(local.usual, alarm) }
  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = each.value.meaning
  namespace           = each.value.metric[0]
  metric_name         = each.value.metric[1]
  dimensions          = each.value.dimensions
  statistic           = each.value.statistic
  comparison_operator = each.value.comparison
  threshold           = each.value.limit
  period              = 60
  evaluation_periods  = each.value.minutes
  treat_missing_data  = each.value.no_data
  alarm_actions       = [aws_sns_topic.this.arn]
  ok_actions          = [aws_sns_topic.this.arn]
}

output "topic_arn" {
  value = aws_sns_topic.this.arn
}
