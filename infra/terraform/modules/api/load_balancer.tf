resource "aws_security_group" "load_balancer" {
  name        = "${var.name}-load-balancer"
  description = "HTTPS from clients"
  vpc_id      = var.network.vpc
}

resource "aws_vpc_security_group_ingress_rule" "https" {
  for_each          = toset(var.client_cidrs)
  security_group_id = aws_security_group.load_balancer.id
  cidr_ipv4         = each.key
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
}

module "port" {
  source     = "../port"
  name       = "${var.name}-api"
  vpc        = var.network.vpc
  from_group = aws_security_group.load_balancer.id
  port       = local.port
}

resource "aws_lb" "this" {
  name                       = var.name
  internal                   = var.public_subnets == null
  subnets                    = var.public_subnets == null ? var.network.subnets : var.public_subnets
  security_groups            = [aws_security_group.load_balancer.id]
  drop_invalid_header_fields = true
}

resource "aws_lb_target_group" "this" {
  name                 = var.name
  vpc_id               = var.network.vpc
  target_type          = "ip"
  protocol             = "HTTP"
  port                 = local.port
  deregistration_delay = 30
  # Not /readyz: while Kafka is away, ECS would then replace tasks that can still answer reads.
  health_check {
    path              = "/healthz"
    interval          = 10
    healthy_threshold = 2
  }
}

resource "aws_lb_listener" "https" {
  load_balancer_arn = aws_lb.this.arn
  protocol          = "HTTPS"
  port              = 443
  ssl_policy        = "ELBSecurityPolicy-TLS13-1-2-2021-06"
  certificate_arn   = var.certificate_arn
  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.this.arn
  }
}

resource "aws_lb_listener_rule" "no_metrics" {
  listener_arn = aws_lb_listener.https.arn
  condition {
    path_pattern {
      values = ["/metrics*"]
    }
  }
  action {
    type = "fixed-response"
    fixed_response {
      content_type = "text/plain"
      status_code  = "404"
    }
  }
}

output "load_balancer" {
  value = { name = aws_lb.this.dns_name, zone_id = aws_lb.this.zone_id }
}

output "exposure" {
  value = { internal = aws_lb.this.internal, clients = toset([for rule in aws_vpc_security_group_ingress_rule.https : rule.cidr_ipv4]) }
}
