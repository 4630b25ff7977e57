package cli

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
)

// awsTimeout outlasts SQS's longest poll.
const awsTimeout = 30 * time.Second

// loadAWS reads the user's AWS settings, as the AWS CLI would.
func loadAWS(ctx context.Context) (aws.Config, error) {
	client := awshttp.NewBuildableClient().WithTimeout(awsTimeout)
	awsConfig, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithHTTPClient(client))
	if err == nil && awsConfig.Region == "" {
		err = errors.New("no AWS region is set: set AWS_REGION, or a region in your AWS profile")
	}
	return awsConfig, err
}
