# A table for tower-dynamo-limit, with IAM policies for the app and for its operators.

resource "aws_dynamodb_table" "rate_limit" {
  name         = "@TABLE@"
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "pk"
  range_key    = "sk"

  attribute {
    name = "pk"
    type = "S"
  }

  attribute {
    name = "sk"
    type = "S"
  }

  ttl {
    attribute_name = "ttl"
    enabled        = true
  }

  # It holds customers' limits, what they have paid for, and the audit trail.
  point_in_time_recovery {
    enabled = true
  }

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_iam_policy" "rate_limit_app" {
  name_prefix = "rate-limit-app-"
  description = "Limit requests with the table @TABLE@"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Resource = aws_dynamodb_table.rate_limit.arn
      Action = [
@APP@
      ]
    }]
  })
}

resource "aws_iam_policy" "rate_limit_operator" {
  name_prefix = "rate-limit-operator-"
  description = "Inspect and change the limits in the table @TABLE@"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Resource = aws_dynamodb_table.rate_limit.arn
      Action = [
@OPERATOR@
      ]
    }]
  })
}

output "rate_limit_app_policy_arn" {
  value = aws_iam_policy.rate_limit_app.arn
}

output "rate_limit_operator_policy_arn" {
  value = aws_iam_policy.rate_limit_operator.arn
}
