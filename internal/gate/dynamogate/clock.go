package dynamogate

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
)

// dateTolerance is the least difference from a Date header that shows a wrong
// clock. The header has whole seconds, and a server may cache it for one more.
const dateTolerance = 2 * time.Second

// A datedClient learns from each response's Date how far DynamoDB's clock is ahead
// of this machine's. It watches the HTTP client, because the SDK reports the
// server's time only with a success, and a refused write is an error.
type datedClient struct {
	Client
	offset atomic.Int64 // a time.Duration
}

func (c *datedClient) clockOffset() time.Duration { return time.Duration(c.offset.Load()) }

func (c *datedClient) GetItem(
	ctx context.Context, in *dynamodb.GetItemInput, options ...func(*dynamodb.Options),
) (*dynamodb.GetItemOutput, error) {
	return c.Client.GetItem(ctx, in, append(options, c.watchDates)...)
}

func (c *datedClient) UpdateItem(
	ctx context.Context, in *dynamodb.UpdateItemInput, options ...func(*dynamodb.Options),
) (*dynamodb.UpdateItemOutput, error) {
	return c.Client.UpdateItem(ctx, in, append(options, c.watchDates)...)
}

func (c *datedClient) watchDates(o *dynamodb.Options) {
	o.HTTPClient = dateWatcher{next: o.HTTPClient, offset: &c.offset}
}

type dateWatcher struct {
	next   dynamodb.HTTPClient
	offset *atomic.Int64
}

func (w dateWatcher) Do(req *http.Request) (*http.Response, error) {
	sent := time.Now()
	resp, err := w.next.Do(req)
	if err != nil {
		return resp, err
	}
	date, err := http.ParseTime(resp.Header.Get("Date"))
	if err == nil {
		w.offset.Store(int64(clockOffset(date, sent, time.Now())))
	}
	return resp, nil
}

// clockOffset is how far a server's clock is ahead of ours, given the Date of its
// response. It is zero if that date could have been ours while the request was open.
func clockOffset(date, sent, received time.Time) time.Duration {
	date = date.Add(time.Second / 2) // the middle of the second that it names
	if date.After(sent.Add(-dateTolerance)) && date.Before(received.Add(dateTolerance)) {
		return 0
	}
	return date.Sub(received)
}
