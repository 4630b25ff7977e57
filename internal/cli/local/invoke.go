package local

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// maxAnswer is Lambda's bound on the payload of a synchronous invoke.
const maxAnswer = 6 << 20

// An Invoker runs a function with an event. It also fails if the function does.
type Invoker func(ctx context.Context, event []byte) (answer []byte, err error)

// Endpoint returns an invoker for the named function at a Lambda endpoint, such
// as sam local start-lambda's. The runtime interface emulator calls its one
// function "function". An address that ends in /invocations is used as it is.
//
// It makes a plain POST, since the SDK's Lambda client would want credentials and a
// region, and would add its own path to such an address.
func Endpoint(address, function string) (Invoker, error) {
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return nil, fmt.Errorf("%q is not an address such as http://127.0.0.1:3001", address)
	}
	if !strings.HasSuffix(u.Path, "/invocations") {
		u = u.JoinPath("2015-03-31/functions", url.PathEscape(function), "invocations")
	}
	return func(ctx context.Context, event []byte) ([]byte, error) {
		return invoke(ctx, u.String(), event)
	}, nil
}

func invoke(ctx context.Context, address string, event []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(event))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	switch {
	case err != nil:
		return nil, err
	case len(answer) > maxAnswer:
		return nil, fmt.Errorf("the function's answer is over Lambda's %d bytes", maxAnswer)
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%s answered %s: %.300s", address, response.Status, answer)
	case response.Header.Get("X-Amz-Function-Error") != "" || isErrorAnswer(answer):
		return nil, fmt.Errorf("the function failed: %.1000s", answer)
	}
	return answer, nil
}

// isErrorAnswer recognises an error from an emulator that sends no header with it.
func isErrorAnswer(answer []byte) bool {
	if len(bytes.TrimSpace(answer)) == 0 {
		return false
	}
	if !json.Valid(answer) {
		return true // such an emulator reports a timeout as plain text
	}
	var failure struct{ ErrorMessage, ErrorType *string }
	_ = json.Unmarshal(answer, &failure) // any other JSON is a result
	return failure.ErrorMessage != nil || failure.ErrorType != nil
}
