package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/spf13/cobra"
)

// emulatorTimeout bounds one request to an emulator.
const emulatorTimeout = 30 * time.Second

func localCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "local",
		Short: "Run the stack on emulators",
		Long: `Run the stack on the emulators that AWS_ENDPOINT_URL names, or
AWS_ENDPOINT_URL_DYNAMODB and AWS_ENDPOINT_URL_SQS. These commands never use AWS.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(localUpCommand(), localPollCommand())
	return cmd
}

// emulatorConfig returns the settings for a service's emulator, or nil if none is named.
// A request that fails is tried again for as long as retryFor. Credentials are looked
// for nowhere but in the environment.
func emulatorConfig(service string, retryFor time.Duration) (*aws.Config, error) {
	variable := "AWS_ENDPOINT_URL_" + service
	if os.Getenv(variable) == "" {
		variable = "AWS_ENDPOINT_URL"
	}
	endpoint := os.Getenv(variable)
	if endpoint == "" {
		return nil, nil
	}
	u, ok := parseHTTPURL(endpoint)
	if !ok {
		return nil, fmt.Errorf("%s must be an address such as http://127.0.0.1:8000", variable)
	}
	host := strings.ToLower(u.Hostname())
	if strings.Contains(host, ".amazonaws.") || strings.HasSuffix(host, ".aws") {
		return nil, fmt.Errorf("%s names AWS itself, and not an emulator", variable)
	}

	// DynamoDB Local may keep each access key's tables apart. It checks no secret.
	accessKey := cmp.Or(os.Getenv("AWS_ACCESS_KEY_ID"), "local")
	secretKey := cmp.Or(os.Getenv("AWS_SECRET_ACCESS_KEY"), "local")
	return &aws.Config{
		BaseEndpoint: &endpoint,
		Region:       cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), "us-east-1"),
		Credentials:  credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
		HTTPClient:   awshttp.NewBuildableClient().WithTimeout(emulatorTimeout),
		Retryer:      func() aws.Retryer { return steadyRetryer(retryFor) },
	}, nil
}

// steadyRetryer tries again at a fixed interval, so that an emulator which is still
// starting is found as soon as it is up.
func steadyRetryer(retryFor time.Duration) aws.Retryer {
	const interval = 250 * time.Millisecond
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = 1 + int(max(0, retryFor)/interval)
		o.RateLimiter = ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return interval, nil })
	})
}
