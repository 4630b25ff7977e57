package scaffold

import (
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/sluice/sluice/internal/config"
)

// An object is a YAML mapping that keeps its members in the order written.
type object = yaml.MapSlice

// obj makes an object of names and values, given in turn.
func obj(pairs ...any) object {
	var o object
	for i := 0; i < len(pairs); i += 2 {
		o = append(o, yaml.MapItem{Key: pairs[i], Value: pairs[i+1]})
	}
	return o
}

func ref(name string) object       { return obj("Ref", name) }
func arnOf(resource string) object { return obj("Fn::GetAtt", []string{resource, "Arn"}) }

// policy returns an IAM policy that allows one statement.
func policy(statement object) object {
	allowed := append(obj("Effect", "Allow"), statement...)
	return obj("Version", "2012-10-17", "Statement", []object{allowed})
}

// A template is the template for one API while it is built. It gathers the parameters
// that its parts need, so [template.document] must be called last.
type template struct {
	api        *config.API
	parameters object
}

func (t *template) document(connection object, rate int64) object {
	eventBridge := obj("Service", "events.amazonaws.com")
	endpoint := *t.api.URL
	endpoint.RawQuery = "" // the connection adds it
	methods := []string{"GET", "POST", "PUT", "PATCH", "DELETE"}

	return obj(
		"AWSTemplateFormatVersion", "2010-09-09",
		"Description", "Calls "+t.api.Name+" through an EventBridge API destination.",
		"Parameters", append(obj(
			"EventBusName", obj("Type", "String", "Default", "default"),
			"DetailType", obj("Type", "String", "Default", t.api.Name+" call"),
			"Method", obj("Type", "String", "Default", "POST", "AllowedValues", methods),
		), t.parameters...),
		"Resources", obj(
			"Connection", resource("Events::Connection", connection),
			"Destination", resource("Events::ApiDestination", obj(
				"ConnectionArn", arnOf("Connection"),
				"HttpMethod", ref("Method"),
				"InvocationEndpoint", strings.TrimSuffix(endpoint.String(), "/")+"/*",
				"InvocationRateLimitPerSecond", rate,
			)),
			"Rule", resource("Events::Rule", obj(
				"EventBusName", ref("EventBusName"),
				"EventPattern", obj("detail-type", []object{ref("DetailType")}),
				"Targets", []object{t.target()},
			)),
			"RuleRole", resource("IAM::Role", obj(
				"AssumeRolePolicyDocument", policy(obj("Principal", eventBridge, "Action", "sts:AssumeRole")),
				"Policies", []object{obj(
					"PolicyName", "invoke",
					"PolicyDocument", policy(obj("Action", "events:InvokeApiDestination", "Resource", arnOf("Destination"))),
				)},
			)),
			"DeadLetterQueue", resource("SQS::Queue", obj(
				"SqsManagedSseEnabled", true,
				"MessageRetentionPeriod", 14*24*60*60,
			)),
			"DeadLetterPolicy", resource("SQS::QueuePolicy", obj(
				"Queues", []object{ref("DeadLetterQueue")},
				"PolicyDocument", policy(obj(
					"Principal", eventBridge,
					"Action", "sqs:SendMessage",
					"Resource", arnOf("DeadLetterQueue"),
					"Condition", obj("ArnEquals", obj("aws:SourceArn", arnOf("Rule"))),
				)),
			)),
		),
		"Outputs", obj("DeadLetterQueueUrl", obj("Value", ref("DeadLetterQueue"))),
	)
}

func resource(kind string, properties object) object {
	return obj("Type", "AWS::"+kind, "Properties", properties)
}

// target is the rule's target, which turns an event into a call.
func (t *template) target() object {
	request := obj("PathParameterValues", []string{"$.detail.path"})
	if t.api.KeyHeader != "" {
		request = append(request, obj("HeaderParameters", obj(t.api.KeyHeader, "$.detail.key"))...)
	}
	return obj(
		"Id", "api",
		"Arn", arnOf("Destination"),
		"RoleArn", arnOf("RuleRole"),
		"InputPath", "$.detail.body",
		"HttpParameters", request,
		// An event that waits for the rate counts as being retried, so both bounds are
		// the highest that EventBridge allows.
		"RetryPolicy", obj("MaximumEventAgeInSeconds", 24*60*60, "MaximumRetryAttempts", maxRetries),
		"DeadLetterConfig", obj("Arn", arnOf("DeadLetterQueue")),
	)
}
