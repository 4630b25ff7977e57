// Sync copies an API's contacts, page by page, and then each contact's invoices
// into a database. Sluice makes the calls; this program decides what comes next.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	bolt "go.etcd.io/bbolt"

	"github.com/sluice/sluice/client"
)

func main() {
	url := flag.String("url", "", "the stack's output Url")
	queue := flag.String("queue", "", "the stack's output ResultsQueueUrl")
	path := flag.String("db", "sync.db", "the database's file")
	run := flag.String("run", time.Now().Format(time.DateOnly), "the run's name; give it again to resume")
	flag.Parse()
	if *url == "" || *queue == "" {
		flag.Usage()
		os.Exit(2)
	}
	if err := connect(*url, *queue, *path, *run); err != nil {
		log.Fatal(err)
	}
}

func connect(url, queue, path, run string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	cloud, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return err
	}
	sluice, err := client.New(url, client.Options{Credentials: cloud.Credentials, Region: cloud.Region})
	if err != nil {
		return err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return err
	}
	defer db.Close()
	s := &syncer{sluice: sluice, db: db}
	return s.run(ctx, run, sqs.NewFromConfig(cloud), queue)
}

// inbox is the part of SQS that a sync uses.
type inbox interface {
	ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error)
	DeleteMessage(context.Context, *sqs.DeleteMessageInput, ...func(*sqs.Options)) (*sqs.DeleteMessageOutput, error)
}

// run starts or resumes a run, and reads results until none is pending.
func (s *syncer) run(ctx context.Context, run string, results inbox, queue string) error {
	if err := s.start(ctx, run); err != nil {
		return err
	}
	for {
		over, failures, err := status(s.db, run)
		if over || err != nil {
			return errors.Join(append(failures, err)...)
		}

		received, err := results.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
			QueueUrl:            &queue,
			MaxNumberOfMessages: 10,
			WaitTimeSeconds:     20,
		})
		if err != nil {
			return err
		}
		for _, m := range received.Messages {
			if err := s.handle(ctx, []byte(aws.ToString(m.Body))); err != nil {
				return err
			}
			handled := &sqs.DeleteMessageInput{QueueUrl: &queue, ReceiptHandle: m.ReceiptHandle}
			if _, err := results.DeleteMessage(ctx, handled); err != nil {
				return err
			}
		}
	}
}
