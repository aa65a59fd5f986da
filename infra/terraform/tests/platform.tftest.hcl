mock_provider "aws" {
  source = "./tests/mocks"
}

variables {
  zones           = ["us-east-2a", "us-east-2b", "us-east-2c"]
  image           = "111122223333.dkr.ecr.us-east-2.amazonaws.com/upswell:1"
  wheel           = "tests/upswell.whl"
  domain          = "trends.example.com"
  certificate_arn = "arn:aws:acm:us-east-2:111122223333:certificate/mock"
}

run "unsafe_choices_are_refused" {
  command = plan
  variables {
    zones     = ["us-east-2a", "us-east-2b"]
    api_tasks = { min = 1, max = 4 }
    settings  = { admin_token = "in the open" }
  }
  expect_failures = [var.zones, var.api_tasks, var.settings]
}

run "the_parts_fit_together" {
  variables {
    settings = { min_authors = 3, cassandra_tls = false }
  }
  assert {
    condition     = output.environment.UPSWELL_MIN_AUTHORS == "3" && output.environment.UPSWELL_CASSANDRA_TLS == "true"
    error_message = "Settings must be passed on, but none may switch off TLS."
  }
  assert {
    condition     = output.environment.UPSWELL_CASSANDRA_HOSTS == "cassandra.us-east-2.amazonaws.com:9142" && output.environment.UPSWELL_KAFKA_PROTOCOL == "SASL_SSL"
    error_message = "Both servers must be reached over TLS."
  }
  assert {
    condition     = !can(regex("PASSWORD|TOKEN", join(" ", keys(output.environment))))
    error_message = "No secret may be a plain variable."
  }
  assert {
    condition     = module.api.exposure == { internal = true, clients = toset(["10.40.0.0/16"]) }
    error_message = "By default, only the VPC may reach the API."
  }
  assert {
    condition     = length(module.spark["stream"].steps) == 1 && length(module.spark["batch"].steps) == 0
    error_message = "Exactly one cluster may run the stream."
  }
}
