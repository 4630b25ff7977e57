package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/local"
	"github.com/sluice/sluice/internal/queue/sqsqueue"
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

// emulator returns the settings for a service's emulator; nil if none is named.
// It looks for credentials nowhere but in the environment.
func emulator(service string, patience time.Duration) (*aws.Config, error) {
	name := "AWS_ENDPOINT_URL_" + service
	if os.Getenv(name) == "" {
		name = "AWS_ENDPOINT_URL"
	}
	endpoint := os.Getenv(name)
	if endpoint == "" {
		return nil, nil
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, fmt.Errorf("%s must be an address such as http://127.0.0.1:8000", name)
	}
	host := strings.ToLower(u.Hostname())
	if strings.Contains(host, ".amazonaws.") || strings.HasSuffix(host, ".aws") {
		return nil, fmt.Errorf("%s names AWS itself, and not an emulator", name)
	}
	const pause = 250 * time.Millisecond
	return &aws.Config{
		BaseEndpoint: &endpoint,
		Region:       cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), "us-east-1"),
		// DynamoDB Local may keep each access key's tables apart. It checks no secret.
		Credentials: credentials.NewStaticCredentialsProvider(cmp.Or(os.Getenv("AWS_ACCESS_KEY_ID"), "local"), cmp.Or(os.Getenv("AWS_SECRET_ACCESS_KEY"), "local"), ""),
		HTTPClient:  awshttp.NewBuildableClient().WithTimeout(emulatorTimeout),
		Retryer: func() aws.Retryer {
			return retry.NewStandard(func(o *retry.StandardOptions) {
				o.MaxAttempts = 1 + int(max(0, patience)/pause)
				o.RateLimiter = ratelimit.None
				o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return pause, nil })
			})
		},
	}, nil
}

func localUpCommand() *cobra.Command {
	var table, queue string
	var wait time.Duration
	cmd := &cobra.Command{
		Use:     "up",
		Short:   "Create the table and the queues on emulators",
		Long:    "Create the table and the queues on emulators, and print the variables that name them.\nWhat is there already is kept.",
		Example: "  AWS_ENDPOINT_URL_DYNAMODB=http://127.0.0.1:8000 AWS_ENDPOINT_URL_SQS=http://127.0.0.1:9324 sluice local up",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			tables, err := emulator("DYNAMODB", wait)
			if err != nil {
				return usageError(err)
			}
			queues, err := emulator("SQS", wait)
			if err == nil && tables == nil && queues == nil {
				err = errors.New("no emulator is named: set AWS_ENDPOINT_URL, or AWS_ENDPOINT_URL_DYNAMODB and AWS_ENDPOINT_URL_SQS")
			}
			if err != nil {
				return usageError(err)
			}
			return errors.Join(upTable(cmd, tables, table), upQueues(cmd, queues, queue))
		},
	}
	cmd.Flags().StringVar(&table, "table", "sluice", "the table's `NAME`")
	cmd.Flags().StringVar(&queue, "queue", "sluice", "the job queue's `NAME`; NAME-dlq and NAME-stranded go with it")
	cmd.Flags().DurationVar(&wait, "wait", time.Second, "how long to wait for an emulator that is still starting")
	return cmd
}

func upTable(cmd *cobra.Command, c *aws.Config, name string) error {
	if c == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "sluice: AWS_ENDPOINT_URL_DYNAMODB is not set, so no table is made")
		return nil
	}
	if err := local.CreateTable(cmd.Context(), dynamodb.NewFromConfig(*c), name); err != nil {
		return err
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "SLUICE_TABLE=%s\n", name)
	return err
}

func upQueues(cmd *cobra.Command, c *aws.Config, name string) error {
	if c == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "sluice: AWS_ENDPOINT_URL_SQS is not set, so no queue is made")
		return nil
	}
	q, err := local.CreateQueues(cmd.Context(), sqs.NewFromConfig(*c), name)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "SLUICE_QUEUE_URL=%s\nSLUICE_DLQ_URL=%s\nSLUICE_STRANDED_URL=%s\n", q.Jobs, q.DLQ, q.Stranded)
	return err
}

type pollFlags struct {
	mapping                    local.Mapping
	queue, function            string
	endpoints                  []string
	pumpEndpoint, pumpFunction string
	pumpEvery                  time.Duration
}

func localPollCommand() *cobra.Command {
	var f pollFlags
	cmd := &cobra.Command{
		Use:   "poll",
		Short: "Feed a local consumer from the queue, and run the pump on its schedule",
		Long: `Play the event source mapping and the pump's schedule, which sam local lacks,
until interrupted. Each --endpoint gets one batch at a time.`,
		Example: `  sluice local poll     # for sam local start-lambda
  sluice local poll --endpoint http://127.0.0.1:9001 --endpoint http://127.0.0.1:9002 --function function \
      --pump-endpoint http://127.0.0.1:9003 --pump-function function     # for runtime interface emulators`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.mapping.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return f.poll(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.queue, "queue", "sluice", "the job queue's `NAME`")
	flags.StringArrayVar(&f.endpoints, "endpoint", []string{"http://127.0.0.1:3001"}, "a Lambda endpoint's `URL`; repeat it for more consumers")
	flags.StringVar(&f.function, "function", "ConsumerFunction", "the consumer's `NAME` there")
	flags.IntVar(&f.mapping.BatchSize, "batch-size", 10, "the most messages in a batch, from 1 to 10")
	flags.DurationVar(&f.mapping.Visibility, "visibility", 90*time.Second, "how long a batch stays hidden if the consumer fails")
	flags.StringVar(&f.pumpEndpoint, "pump-endpoint", "", "the `URL` of the pump's Lambda endpoint (default: the first --endpoint)")
	flags.StringVar(&f.pumpFunction, "pump-function", "PumpFunction", "the pump's `NAME` there")
	flags.DurationVar(&f.pumpEvery, "pump-every", time.Minute, "the time between runs of the pump; 0 for none")
	return cmd
}

func (f *pollFlags) poll(ctx context.Context) error {
	loops, err := f.loops()
	if err != nil {
		return usageError(err)
	}
	c, err := emulator("SQS", time.Second)
	if c == nil {
		return usageError(cmp.Or(err, errors.New("no emulator is named: set AWS_ENDPOINT_URL or AWS_ENDPOINT_URL_SQS")))
	}
	client := sqs.NewFromConfig(*c)
	address, err := local.QueueURL(ctx, client, f.queue)
	if err != nil {
		return fmt.Errorf("%w\nStart the emulator, and run 'sluice local up' first", err)
	}
	f.mapping.Queue = &sqsqueue.Queue{Client: client, URL: address}
	f.mapping.Log.Info("polling", "queue", address, "consumers", len(f.endpoints))
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	running.Wait()
	return nil
}

// loops returns a poller for each consumer, and the pump's schedule.
func (f *pollFlags) loops() (loops []func(context.Context), err error) {
	if f.mapping.BatchSize < 1 || f.mapping.BatchSize > 10 || f.mapping.Visibility < time.Second {
		return nil, errors.New("--batch-size must be from 1 to 10, and --visibility at least 1s")
	}
	for _, endpoint := range f.endpoints {
		consumer, err := local.Endpoint(endpoint, f.function)
		if err != nil {
			return nil, fmt.Errorf("--endpoint: %w", err)
		}
		loops = append(loops, func(ctx context.Context) { f.mapping.Poll(ctx, consumer) })
	}
	// Such an endpoint has one function, and two events at once would crash its emulator.
	onlyConsumer := f.function == "function" || strings.HasSuffix(f.endpoints[0], "/invocations")
	if f.pumpEvery <= 0 || (f.pumpEndpoint == "" && onlyConsumer) {
		f.mapping.Log.Warn("no pump runs, so parked jobs will stay parked; see --pump-endpoint")
		return loops, nil
	}
	pump, err := local.Endpoint(cmp.Or(f.pumpEndpoint, f.endpoints[0]), f.pumpFunction)
	if err != nil {
		return nil, fmt.Errorf("--pump-endpoint: %w", err)
	}
	return append(loops, func(ctx context.Context) { local.Schedule(ctx, f.pumpEvery, pump, f.mapping.Log) }), nil
}
