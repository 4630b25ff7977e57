package deployed

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/smithy-go"
)

// ErrNotFound matches a name that no Sluice stack in the region has.
var ErrNotFound = errors.New("no such stack")

// A Stack holds the outputs of template.yaml.
type Stack struct {
	Name string
	// URL is the producer's Function URL.
	URL                         string
	Table, Queue, DLQ, Stranded string
	Bucket                      string
	// Outputs has them all, by name.
	Outputs map[string]string
}

// Find needs the permission cloudformation:DescribeStacks.
func Find(ctx context.Context, cloud aws.Config, name string) (*Stack, error) {
	out, err := cloudformation.NewFromConfig(cloud).DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &name})
	// CloudFormation has no error code of its own for this.
	api, ok := errors.AsType[smithy.APIError](err)
	if (ok && strings.Contains(api.ErrorMessage(), "does not exist")) || (err == nil && len(out.Stacks) == 0) {
		return nil, fmt.Errorf("%w: there is no %q in %s; check the name, AWS_REGION and AWS_PROFILE", ErrNotFound, name, cloud.Region)
	} else if err != nil {
		return nil, fmt.Errorf("looking up the stack %q: %w", name, err)
	}
	outputs := map[string]string{}
	for _, o := range out.Stacks[0].Outputs {
		outputs[aws.ToString(o.OutputKey)] = aws.ToString(o.OutputValue)
	}
	s := &Stack{
		Name: name, URL: outputs["Url"], Table: outputs["TableName"], Queue: outputs["QueueUrl"],
		DLQ: outputs["DeadLetterQueueUrl"], Stranded: outputs["StrandedQueueUrl"], Bucket: outputs["BucketName"], Outputs: outputs,
	}
	if s.Table == "" || s.Queue == "" {
		return nil, fmt.Errorf("%w: %q (%s) lacks the outputs TableName and QueueUrl, so it is not Sluice's or not deployed yet",
			ErrNotFound, name, out.Stacks[0].StackStatus)
	}
	return s, nil
}
