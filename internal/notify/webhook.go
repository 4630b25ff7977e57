package notify

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/config"
)

const (
	// maxWebhook is the largest body that nginx accepts by default.
	maxWebhook = 1 << 20
	// maxDrain is how much of an answer is worth reading to keep its connection.
	maxDrain = 16 << 10

	secretPrefix = "whsec_"
)

// sendWebhook posts m as the Standard Webhooks specification says. Its errors leave
// out the URL's path and the answer's body, since either may hold a secret.
func (a *Announcer) sendWebhook(ctx context.Context, target config.Target, m Message) error {
	keys, err := signingKeys(target.Secret)
	if err != nil {
		return err
	}
	m.eventType = "job." + string(m.Result.State)
	return m.Deliver(maxWebhook, func(body []byte) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.Webhook, bytes.NewReader(body))
		if err != nil || req.URL.Host == "" || (req.URL.Scheme != "https" && req.URL.Scheme != "http") {
			return errors.New("the webhook is not an http or https URL")
		}
		user := req.URL.User
		if user != nil {
			password, _ := user.Password()
			req.SetBasicAuth(user.Username(), password)
		}

		timestamp := strconv.FormatInt(a.opts.Now().Unix(), 10)
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("User-Agent", "sluice")
		req.Header.Set("Webhook-Id", m.ID)
		req.Header.Set("Webhook-Timestamp", timestamp)
		if len(keys) > 0 {
			req.Header.Set("Webhook-Signature", sign(keys, m.ID, timestamp, body))
		}
		return a.post(req)
	})
}

// post uses the transport and not a client, so that no redirect is followed.
func (a *Announcer) post(req *http.Request) error {
	resp, err := a.opts.Transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, maxDrain) // only the status matters
	switch {
	case resp.StatusCode == http.StatusRequestEntityTooLarge:
		return fmt.Errorf("%w: the webhook answered 413", ErrTooLarge)
	case resp.StatusCode/100 != 2:
		return fmt.Errorf("the webhook answered %d", resp.StatusCode)
	}
	return nil
}

// signingKeys reads one secret, or several with spaces between them while one
// replaces another. Receivers' libraries read a secret as base64, with or
// without its prefix; text that is not base64 is used as the key itself.
func signingKeys(text string) ([][]byte, error) {
	if text == "" {
		return nil, nil
	}
	if !strings.HasPrefix(text, secretPrefix) {
		key, err := base64.StdEncoding.DecodeString(text)
		if err == nil {
			return [][]byte{key}, nil
		}
		return [][]byte{[]byte(text)}, nil
	}
	var keys [][]byte
	for field := range strings.FieldsSeq(text) {
		encoded := strings.TrimRight(strings.TrimPrefix(field, secretPrefix), "=")
		key, err := base64.RawStdEncoding.DecodeString(encoded)
		if err != nil || len(key) == 0 {
			return nil, errors.New("the webhook's secret must be base64 after " + secretPrefix)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func sign(keys [][]byte, id, timestamp string, body []byte) string {
	signatures := make([]string, len(keys))
	for i, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	return strings.Join(signatures, " ")
}
