package engine

import (
	"context"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/queue"
)

// A message in the DLQ has the body that it had in the queue, and these
// attributes. So any tool that moves it back, the SQS console too, redrives it.
const (
	attrFormat = "sluice-format"
	attrCode   = "sluice-code"
	attrReason = "sluice-reason"
	attrDied   = "sluice-died" // microseconds since the epoch
	attrAPI    = "sluice-api"
	attrKey    = "sluice-key"
	attrID     = "sluice-id"

	letterFormat = "1"
)

// A DeadLetter is a message in the DLQ. Its Ref is empty if it never became a job.
type DeadLetter struct {
	job.Ref
	job.Failure
	Died time.Time
	Body []byte
}

func letterOf(r *jobstore.Record, message []byte) DeadLetter {
	return DeadLetter{Ref: r.Ref, Failure: *r.Error, Died: r.Finished.Time(), Body: message}
}

// ReadDeadLetter reads a message of the DLQ.
func ReadDeadLetter(m queue.Message) DeadLetter {
	l := DeadLetter{
		Ref:     job.Ref{API: m.Attributes[attrAPI], Key: m.Attributes[attrKey], ID: m.Attributes[attrID]},
		Failure: job.Failure{Code: m.Attributes[attrCode], Message: m.Attributes[attrReason]},
		Body:    m.Body,
	}
	if died, err := strconv.ParseInt(m.Attributes[attrDied], 10, 64); err == nil {
		l.Died = gate.Instant(died).Time()
	}
	return l
}

// Reject puts something that cannot be made a job into the DLQ, with the reason.
func (e *Engine) Reject(ctx context.Context, body []byte, code string, why error) error {
	return e.sendLetter(ctx, DeadLetter{Failure: *failure(code, why.Error()), Died: e.now().Time(), Body: body})
}

func (e *Engine) reject(t *task, code string, why error) {
	if err := e.Reject(t.work, t.message.Body, code, why); err != nil {
		e.setBack(err, t)
		return
	}
	t.done(true)
}

func (e *Engine) sendLetter(ctx context.Context, l DeadLetter) error {
	attributes := map[string]string{}
	for name, value := range map[string]string{
		attrFormat: letterFormat, attrCode: l.Code, attrReason: strings.Map(printable, l.Message),
		attrDied: strconv.FormatInt(int64(gate.At(l.Died)), 10), attrAPI: l.API, attrKey: l.Key, attrID: l.ID,
	} {
		if value != "" { // SQS takes no empty attribute
			attributes[name] = value
		}
	}
	if err := e.o.DLQ.Send(ctx, []queue.Outgoing{{Body: l.Body, Attributes: attributes}}); err != nil {
		return err
	}
	e.o.Log.Warn("sent to the DLQ", "id", l.ID, "api", l.API, "key", l.Key, "code", l.Code, "reason", l.Message)
	return nil
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
