locals {
  s3   = "arn:${var.aws.partition}:s3:::"
  tags = { "for-use-with-amazon-emr-managed-policies" = "true" }
}

module "node_role" {
  source   = "../role"
  name     = "${var.name}-node"
  services = ["ec2.amazonaws.com"]
  statements = [
    { Action = ["s3:ListBucket", "s3:GetBucketLocation", "s3:ListBucketMultipartUploads"], Resource = ["${local.s3}${var.data_bucket}", "${local.s3}${var.code_bucket}"] },
    { Action = ["s3:GetObject"], Resource = ["${local.s3}${var.code_bucket}/releases/${var.name}/*"] },
    {
      Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
      Resource = ["${local.s3}${var.data_bucket}/*"]
    },
    { Action = ["secretsmanager:GetSecretValue"], Resource = distinct([for secret in var.secrets : secret.arn]) },
    { Action = ["kms:Decrypt", "kms:GenerateDataKey"], Resource = [var.key_arn] },
  ]
}

resource "aws_iam_instance_profile" "node" {
  name = "${var.name}-node"
  role = module.node_role.name
}

module "service_role" {
  source   = "../role"
  name     = "${var.name}-service"
  services = ["elasticmapreduce.amazonaws.com"]
  statements = [
    { Action = ["iam:PassRole"], Resource = [module.node_role.arn], Condition = { StringLike = { "iam:PassedToService" = "ec2.amazonaws.com*" } } },
    # For the nodes' encrypted disks.
    { Action = ["kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*", "kms:DescribeKey"], Resource = [var.key_arn] },
    { Action = ["kms:CreateGrant", "kms:ListGrants"], Resource = [var.key_arn], Condition = { Bool = { "kms:GrantIsForAWSResource" = "true" } } },
  ]
}

resource "aws_iam_role_policy_attachment" "service" {
  role       = module.service_role.name
  policy_arn = "arn:${var.aws.partition}:iam::aws:policy/service-role/AmazonEMRServicePolicy_v2"
}

# EMR adds the rules between these itself, but for the one below.
resource "aws_security_group" "this" {
  for_each               = toset(["primary", "workers", "service"])
  name                   = "${var.name}-${each.key}"
  description            = "Managed by EMR"
  vpc_id                 = var.network.vpc
  revoke_rules_on_delete = true
  tags                   = local.tags
}

resource "aws_vpc_security_group_ingress_rule" "service" {
  security_group_id            = aws_security_group.this["service"].id
  referenced_security_group_id = aws_security_group.this["primary"].id
  ip_protocol                  = "tcp"
  from_port                    = 9443
  to_port                      = 9443
}

# The nodes' way out of the VPC is that of the client group: HTTPS only.
resource "aws_vpc_security_group_egress_rule" "within_vpc" {
  for_each          = aws_security_group.this
  security_group_id = each.value.id
  ip_protocol       = "-1"
  cidr_ipv4         = var.network.cidr
}

resource "aws_emr_security_configuration" "this" {
  name_prefix = "${var.name}-"
  configuration = jsonencode({
    EncryptionConfiguration = {
      EnableInTransitEncryption = false # Spark encrypts its own traffic, with no certificates to hand out
      EnableAtRestEncryption    = true
      AtRestEncryptionConfiguration = {
        LocalDiskEncryptionConfiguration = { EncryptionKeyProviderType = "AwsKms", AwsKmsKey = var.key_arn, EnableEbsEncryption = true }
      }
    }
    InstanceMetadataServiceConfiguration = { MinimumInstanceMetadataServiceVersion = 2, HttpPutResponseHopLimit = 1 }
  })
}
