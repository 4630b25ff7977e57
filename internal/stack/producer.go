package stack

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/aws/aws-lambda-go/lambda"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/httpapi"
	"github.com/sluice/sluice/internal/inbound/rules"
	"github.com/sluice/sluice/internal/stack/intake"
	"github.com/sluice/sluice/internal/text/textfile"
)

// ConfigRequest is the direct invoke that the producer answers with a [ConfigAnswer].
const ConfigRequest = `{"sluice": "config"}`

// A ConfigAnswer lets an operator's command work without a copy of sluice.yaml.
type ConfigAnswer struct {
	// Config is the file's text, in which references to secrets are not resolved.
	Config string `json:"config"`
}

// Producer returns the producer's handler.
func (f *Function) Producer() (lambda.Handler, error) {
	o := httpapi.Options{Log: slog.Default()}
	if f.stores.bucket != nil {
		o.Links = f.stores.bucket
	}
	api := httpapi.New(f.engine, o)
	senders, err := SenderRules(".", f.engine.Gates)
	if err != nil {
		return nil, err
	}
	if senders != nil {
		api = senders.LimitSenders(api, intake.Sender)
	}
	in := intake.New(f.engine, api, intake.Options{Announcer: f.engine.Announcer, Log: slog.Default()})
	return &producer{Function: f, intake: in}, nil
}

type producer struct {
	*Function
	intake lambda.Handler
}

func (p *producer) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	ctx, beforeFreeze := p.beginInvocation(ctx)
	defer beforeFreeze()
	if !isConfigRequest(payload) {
		return p.intake.Invoke(ctx, payload)
	}
	text, err := textfile.Decode(p.configText)
	if err != nil {
		return nil, err
	}
	return json.Marshal(ConfigAnswer{Config: string(text)})
}

func isConfigRequest(payload []byte) bool {
	const longest = 100 // so that no job is parsed twice
	if len(payload) > longest {
		return false
	}
	var fields map[string]string
	err := json.Unmarshal(payload, &fields)
	return err == nil && len(fields) == 1 && fields["sluice"] == "config"
}

// SenderRules loads the rules in dir that limit each sender. It returns nil if there
// are none.
func SenderRules(dir string, store gate.Store) (*rules.Service, error) {
	path := filepath.Join(dir, rulesFile)
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	set, err := rules.Load(path)
	if err != nil {
		return nil, err
	}
	return rules.New(set, rules.Options{Store: store, WaitForWebhooks: true})
}
