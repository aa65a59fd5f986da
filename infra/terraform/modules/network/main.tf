# A VPC in three zones. Each zone has its own way out, so losing one cuts off no other.

locals {
  zones = { for number, zone in var.zones : zone => number }
  # EMR's managed policy lets it work only in what carries this tag.
  for_emr = { "for-use-with-amazon-emr-managed-policies" = "true" }
}

resource "aws_vpc" "this" {
  cidr_block           = var.cidr
  enable_dns_hostnames = true
  tags                 = merge(local.for_emr, { Name = var.name })
}

# With no rules, it admits nothing.
resource "aws_default_security_group" "this" {
  vpc_id = aws_vpc.this.id
}

resource "aws_subnet" "private" {
  for_each          = local.zones
  vpc_id            = aws_vpc.this.id
  availability_zone = each.key
  cidr_block        = cidrsubnet(var.cidr, 3, each.value)
  tags              = merge(local.for_emr, { Name = "${var.name}-private-${each.key}" })
}

resource "aws_subnet" "public" {
  for_each          = local.zones
  vpc_id            = aws_vpc.this.id
  availability_zone = each.key
  cidr_block        = cidrsubnet(var.cidr, 6, 32 + each.value)
  tags              = { Name = "${var.name}-public-${each.key}" }
}

resource "aws_internet_gateway" "this" {
  vpc_id = aws_vpc.this.id
}

resource "aws_route_table" "public" {
  vpc_id = aws_vpc.this.id
  route {
    cidr_block = "0.0.0.0/0"
    gateway_id = aws_internet_gateway.this.id
  }
}

resource "aws_route_table_association" "public" {
  for_each       = local.zones
  subnet_id      = aws_subnet.public[each.key].id
  route_table_id = aws_route_table.public.id
}

resource "aws_eip" "nat" {
  for_each = local.zones
  domain   = "vpc"
}

resource "aws_nat_gateway" "this" {
  for_each      = local.zones
  subnet_id     = aws_subnet.public[each.key].id
  allocation_id = aws_eip.nat[each.key].id
  depends_on    = [aws_route_table_association.public]
}

resource "aws_route_table" "private" {
  for_each = local.zones
  vpc_id   = aws_vpc.this.id
  route {
    cidr_block     = "0.0.0.0/0"
    nat_gateway_id = aws_nat_gateway.this[each.key].id
  }
}

resource "aws_route_table_association" "private" {
  for_each       = local.zones
  subnet_id      = aws_subnet.private[each.key].id
  route_table_id = aws_route_table.private[each.key].id
}

resource "aws_vpc_endpoint" "s3" {
  vpc_id          = aws_vpc.this.id
  service_name    = "com.amazonaws.${var.aws.region}.s3"
  route_table_ids = [for table in aws_route_table.private : table.id]
}

resource "aws_security_group" "clients" {
  name        = "${var.name}-clients"
  description = "Its members may reach Kafka, Keyspaces and HTTPS"
  vpc_id      = aws_vpc.this.id
  tags        = local.for_emr
}

resource "aws_vpc_security_group_egress_rule" "https" {
  security_group_id = aws_security_group.clients.id
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
  cidr_ipv4         = "0.0.0.0/0"
}

output "private" {
  value = {
    vpc          = aws_vpc.this.id
    cidr         = var.cidr
    subnets      = [for zone in var.zones : aws_subnet.private[zone].id]
    client_group = aws_security_group.clients.id
  }
  depends_on = [aws_route_table_association.private, aws_vpc_endpoint.s3, aws_vpc_security_group_egress_rule.https]
}

output "public_subnets" {
  value      = [for zone in var.zones : aws_subnet.public[zone].id]
  depends_on = [aws_route_table_association.public]
}
