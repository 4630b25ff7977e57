// Package local stands in for the parts of AWS that emulators and sam local
// lack: CloudFormation (up.go), and the event source mapping and the pump's
// schedule (poll.go).
package local

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	dynamotypes "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/internal/table"
)

// CreateTable creates the table, unless it is there.
func CreateTable(ctx context.Context, db *dynamodb.Client, name string) error {
	_, err := db.CreateTable(ctx, table.Definition(name))
	_, exists := errors.AsType[*dynamotypes.ResourceInUseException](err)
	if err != nil && !exists {
		return fmt.Errorf("creating table %s: %w", name, err)
	}
	return nil
}

// Queues are the URLs of a stack's queues.
type Queues struct{ Jobs, DLQ, Stranded string }

// CreateQueues creates the queues name, name-dlq and name-stranded, unless they are there.
func CreateQueues(ctx context.Context, client *sqs.Client, name string) (queues Queues, err error) {
	queues.DLQ, err = createQueue(ctx, client, name+"-dlq", nil)
	if err != nil {
		return queues, err
	}
	queues.Stranded, err = createQueue(ctx, client, name+"-stranded", nil)
	if err != nil {
		return queues, err
	}

	// As in the template, the job queue's redrive policy leads to the stranded queue.
	const arn = sqstypes.QueueAttributeNameQueueArn
	stranded, err := client.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{
		QueueUrl:       &queues.Stranded,
		AttributeNames: []sqstypes.QueueAttributeName{arn},
	})
	if err != nil {
		return queues, fmt.Errorf("reading queue %s-stranded: %w", name, err)
	}
	policy := fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":1000}`, stranded.Attributes[string(arn)])
	queues.Jobs, err = createQueue(ctx, client, name, map[string]string{"RedrivePolicy": policy})
	return queues, err
}

func createQueue(ctx context.Context, client *sqs.Client, name string, attributes map[string]string) (string, error) {
	out, err := client.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes})
	if _, exists := errors.AsType[*sqstypes.QueueNameExists](err); exists {
		return QueueURL(ctx, client, name)
	}
	if err != nil {
		return "", fmt.Errorf("creating queue %s: %w", name, err)
	}
	return aws.ToString(out.QueueUrl), nil
}

// QueueURL finds a queue by its name.
func QueueURL(ctx context.Context, client *sqs.Client, name string) (string, error) {
	out, err := client.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &name})
	if err != nil {
		return "", fmt.Errorf("finding queue %s: %w", name, err)
	}
	return aws.ToString(out.QueueUrl), nil
}
