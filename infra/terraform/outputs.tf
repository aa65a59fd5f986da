output "load_balancer" {
  description = "The name and zone for the domain's alias record."
  value       = module.api.load_balancer
}

output "tokens_secret" {
  description = "The secret that holds the ingest and admin tokens."
  value       = module.tokens.arn
}

output "airflow_url" {
  description = "Airflow's web interface, from within the VPC."
  value       = module.airflow.url
}

output "clusters" {
  description = "The EMR cluster of each layer."
  value       = { for layer, spark in module.spark : layer => spark.cluster_id }
}

output "network" {
  description = "The VPC, its private subnets, and the security group that a producer needs to reach Kafka."
  value       = module.network.private
}

output "environment" {
  description = "The settings that every part gets, without the secrets."
  value       = local.environment
}

output "alarm_topic" {
  description = "The SNS topic of all alarms."
  value       = module.alarms.topic_arn
}
