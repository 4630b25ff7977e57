package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/local"
	"github.com/sluice/sluice/internal/queue/sqsqueue"
)

type pollFlags struct {
	mapping      local.Mapping
	queue        string
	endpoints    []string
	function     string
	pumpEndpoint string
	pumpFunction string
	pumpEvery    time.Duration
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
	flags.StringArrayVar(&f.endpoints, "endpoint", []string{"http://127.0.0.1:3001"},
		"a Lambda endpoint's `URL`; repeat it for more consumers")
	flags.StringVar(&f.function, "function", "ConsumerFunction", "the consumer's `NAME` there")
	flags.IntVar(&f.mapping.BatchSize, "batch-size", 10, "the most messages in a batch, from 1 to 10")
	flags.DurationVar(&f.mapping.Visibility, "visibility", 90*time.Second,
		"how long a batch stays hidden if the consumer fails")
	flags.StringVar(&f.pumpEndpoint, "pump-endpoint", "",
		"the `URL` of the pump's Lambda endpoint (default: the first --endpoint)")
	flags.StringVar(&f.pumpFunction, "pump-function", "PumpFunction", "the pump's `NAME` there")
	flags.DurationVar(&f.pumpEvery, "pump-every", time.Minute, "the time between runs of the pump; 0 for none")
	return cmd
}

func (f *pollFlags) poll(ctx context.Context) error {
	loops, err := f.loops()
	if err != nil {
		return usageError(err)
	}
	emulator, err := emulatorConfig("SQS", time.Second)
	if err != nil {
		return usageError(err)
	}
	if emulator == nil {
		return usageError(errors.New("no emulator is named: set AWS_ENDPOINT_URL or AWS_ENDPOINT_URL_SQS"))
	}

	client := sqs.NewFromConfig(*emulator)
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

	// The runtime interface emulator has only one function, and two events at once would
	// crash it. So the pump cannot share such an endpoint with the consumer.
	onlyConsumer := f.function == "function" || strings.HasSuffix(f.endpoints[0], "/invocations")
	if f.pumpEvery <= 0 || (f.pumpEndpoint == "" && onlyConsumer) {
		f.mapping.Log.Warn("no pump runs, so parked jobs will stay parked; see --pump-endpoint")
		return loops, nil
	}
	pump, err := local.Endpoint(cmp.Or(f.pumpEndpoint, f.endpoints[0]), f.pumpFunction)
	if err != nil {
		return nil, fmt.Errorf("--pump-endpoint: %w", err)
	}
	schedule := func(ctx context.Context) { local.Schedule(ctx, f.pumpEvery, pump, f.mapping.Log) }
	return append(loops, schedule), nil
}
