package client_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/sluice/sluice/client"
)

func Example() {
	server := standIn() // in place of "sluice serve"
	defer server.Close()

	ctx := context.Background()
	c, err := client.New(server.URL, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	refs, err := c.Submit(ctx, client.Job{ID: "invoice-42", Path: "/invoices", Body: map[string]any{"total": 12.5}})
	if err != nil {
		log.Fatal(err)
	}
	result, err := c.Wait(ctx, refs[0])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.State, result.Status, string(result.Body))
	// Output: succeeded 201 {"number":42}
}

func ExampleNew_stack() {
	ctx := context.Background()
	cloud, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		log.Fatal(err)
	}
	// The URL is the stack's output Url.
	c, err := client.New("https://example.lambda-url.us-east-1.on.aws/", client.Options{Credentials: cloud.Credentials})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := c.Submit(ctx, client.Job{Key: "tenant-7", Path: "/contacts"}); err != nil {
		log.Fatal(err)
	}
}

func standIn() *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := `{"id":"invoice-42","api":"books","state":"succeeded","attempts":1,"status":201,"body":{"number":42}}`
		if r.Method == http.MethodPost {
			answer = `[{"id":"invoice-42","api":"books","state":"queued"}]`
		}
		_, _ = io.WriteString(w, answer)
	}))
}
