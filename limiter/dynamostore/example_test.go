package dynamostore_test

import (
	"context"
	"log"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/sluice/sluice/limiter"
	"github.com/sluice/sluice/limiter/dynamostore"
)

// Every instance of a Lambda that builds this client spends one quota.
func ExampleNew() {
	aws, err := config.LoadDefaultConfig(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	l, err := limiter.New(limiter.Config{
		Name:        "books",
		Limits:      limiter.MustParse("60/minute", "5000/day"),
		Concurrency: 3,
		Margin:      250 * time.Millisecond,
		Store:       dynamostore.New(dynamodb.NewFromConfig(aws), "sluice"),
	})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: &limiter.Transport{Limiter: l}}
	defer client.CloseIdleConnections()
}
