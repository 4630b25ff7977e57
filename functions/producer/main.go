// Command producer is the Lambda function that accepts jobs and events, and serves the HTTP API.
package main

import (
	"context"
	"log/slog"
	"os"

	"github.com/aws/aws-lambda-go/lambda"

	"github.com/sluice/sluice/internal/stack"
)

func main() {
	var handler lambda.Handler
	f, err := stack.Start(context.Background())
	if err == nil {
		handler, err = f.Producer()
	}
	if err != nil {
		slog.Error("cannot start", "error", err)
		os.Exit(1)
	}
	lambda.Start(handler)
}
