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
	handler, err := newHandler(context.Background())
	if err != nil {
		slog.Error("cannot start", "error", err)
		os.Exit(1)
	}
	lambda.Start(handler)
}

func newHandler(ctx context.Context) (lambda.Handler, error) {
	f, err := stack.Start(ctx)
	if err != nil {
		return nil, err
	}
	return f.Producer()
}
