package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/local"
)

func localUpCommand() *cobra.Command {
	var table, queue string
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Create the table and the queues on emulators",
		Long: "Create the table and the queues on emulators, and print the variables that name them.\n" +
			"What is there already is kept.",
		Example: "  AWS_ENDPOINT_URL_DYNAMODB=http://127.0.0.1:8000 AWS_ENDPOINT_URL_SQS=http://127.0.0.1:9324 sluice local up",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dynamoConfig, err := emulatorConfig("DYNAMODB", wait)
			if err != nil {
				return usageError(err)
			}
			sqsConfig, err := emulatorConfig("SQS", wait)
			if err != nil {
				return usageError(err)
			}
			if dynamoConfig == nil && sqsConfig == nil {
				return usageError(errors.New(
					"no emulator is named: set AWS_ENDPOINT_URL, or AWS_ENDPOINT_URL_DYNAMODB and AWS_ENDPOINT_URL_SQS"))
			}
			return errors.Join(createLocalTable(cmd, dynamoConfig, table), createLocalQueues(cmd, sqsConfig, queue))
		},
	}
	cmd.Flags().StringVar(&table, "table", "sluice", "the table's `NAME`")
	cmd.Flags().StringVar(&queue, "queue", "sluice", "the job queue's `NAME`; NAME-dlq and NAME-stranded go with it")
	cmd.Flags().DurationVar(&wait, "wait", time.Second, "how long to wait for an emulator that is still starting")
	return cmd
}

func createLocalTable(cmd *cobra.Command, emulator *aws.Config, name string) error {
	if emulator == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "sluice: AWS_ENDPOINT_URL_DYNAMODB is not set, so no table is made")
		return nil
	}
	if err := local.CreateTable(cmd.Context(), dynamodb.NewFromConfig(*emulator), name); err != nil {
		return err
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "SLUICE_TABLE=%s\n", name)
	return err
}

func createLocalQueues(cmd *cobra.Command, emulator *aws.Config, name string) error {
	if emulator == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "sluice: AWS_ENDPOINT_URL_SQS is not set, so no queue is made")
		return nil
	}
	queues, err := local.CreateQueues(cmd.Context(), sqs.NewFromConfig(*emulator), name)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "SLUICE_QUEUE_URL=%s\nSLUICE_DLQ_URL=%s\nSLUICE_STRANDED_URL=%s\n",
		queues.Jobs, queues.DLQ, queues.Stranded)
	return err
}
