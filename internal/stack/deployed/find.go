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
	// URL is the producer's Function URL.
	URL string
	// Outputs has them all, by name.
	Outputs map[string]string
}

// Find looks a stack up by its name. It needs the permission cloudformation:DescribeStacks.
func Find(ctx context.Context, cloud aws.Config, name string) (*Stack, error) {
	client := cloudformation.NewFromConfig(cloud)
	out, err := client.DescribeStacks(ctx, &cloudformation.DescribeStacksInput{StackName: &name})
	if err != nil && !isNoSuchStack(err) {
		return nil, fmt.Errorf("looking up the stack %q: %w", name, err)
	}
	if err != nil || len(out.Stacks) == 0 {
		return nil, fmt.Errorf("%w: there is no %q in %s; check the name, AWS_REGION and AWS_PROFILE",
			ErrNotFound, name, cloud.Region)
	}

	outputs := map[string]string{}
	for _, output := range out.Stacks[0].Outputs {
		outputs[aws.ToString(output.OutputKey)] = aws.ToString(output.OutputValue)
	}
	if outputs["TableName"] == "" || outputs["QueueUrl"] == "" {
		return nil, fmt.Errorf(
			"%w: %q (%s) lacks the outputs TableName and QueueUrl, so it is not Sluice's or not deployed yet",
			ErrNotFound, name, out.Stacks[0].StackStatus)
	}
	return &Stack{URL: outputs["Url"], Outputs: outputs}, nil
}

// isNoSuchStack goes by the message, since CloudFormation has no error code for this.
func isNoSuchStack(err error) bool {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	return ok && strings.Contains(apiErr.ErrorMessage(), "does not exist")
}
