package inbound

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

const (
	webhookTimeout = 5 * time.Second
	// Many clients may be penalized at once. These bound the connections to the
	// receiver, and the events that wait for one.
	maxPosting = 8
	maxPending = 1024
)

// A Webhook posts each event as JSON. It tries once, so that no event arrives
// twice, and logs what it could not deliver.
type Webhook struct {
	url     string
	client  http.Client
	posting chan struct{}
	pending atomic.Int64
}

type webhookBody struct {
	Version int    `json:"version"`
	Type    string `json:"type"`
	Event
}

// NewWebhook checks the address. No error or log quotes it, since it may hold a token.
func NewWebhook(address string) (*Webhook, error) {
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, errors.New("a webhook must be an http or https URL")
	}
	return &Webhook{
		url:     address,
		posting: make(chan struct{}, maxPosting),
		client: http.Client{
			Timeout:       webhookTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// Send posts e, and returns when that is done.
func (w *Webhook) Send(e Event, log *slog.Logger) {
	if err := w.post(e); err != nil {
		log.Warn("a penalty's webhook was not told", "rule", e.Rule, "error", err)
	}
}

// Queue posts e in the background.
func (w *Webhook) Queue(e Event, log *slog.Logger) {
	if w.pending.Add(1) > maxPending {
		w.pending.Add(-1)
		log.Warn("a penalty's webhook was not told", "rule", e.Rule, "error", "too many events are waiting")
		return
	}
	go func() {
		defer w.pending.Add(-1)
		w.posting <- struct{}{}
		defer func() { <-w.posting }()
		w.Send(e, log)
	}()
}

func (w *Webhook) post(e Event) error {
	body, err := json.Marshal(webhookBody{Version: 1, Type: "penalty", Event: e})
	if err != nil {
		return err
	}
	resp, err := w.client.Post(w.url, "application/json", bytes.NewReader(body))
	if err != nil {
		return errors.Unwrap(err) // the outer error quotes the URL
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return nil
}
