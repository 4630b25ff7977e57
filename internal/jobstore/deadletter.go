package jobstore

import (
	"maps"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/job"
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

	deadLetterFormat = "1"
)

// A DeadLetter is a message in the DLQ. Its Ref is empty if it never became a job.
type DeadLetter struct {
	job.Ref
	job.Failure
	Died time.Time
	Body []byte
}

// ReadDeadLetter reads a message of the DLQ.
func ReadDeadLetter(m queue.Message) DeadLetter {
	dead := DeadLetter{
		Ref:     job.Ref{API: m.Attributes[attrAPI], Key: m.Attributes[attrKey], ID: m.Attributes[attrID]},
		Failure: job.Failure{Code: m.Attributes[attrCode], Message: m.Attributes[attrReason]},
		Body:    m.Body,
	}
	died, err := strconv.ParseInt(m.Attributes[attrDied], 10, 64)
	if err == nil {
		dead.Died = gate.Instant(died).Time()
	}
	return dead
}

// Outgoing returns the message to send to the DLQ.
func (d *DeadLetter) Outgoing() queue.Outgoing {
	attributes := map[string]string{
		attrFormat: deadLetterFormat,
		attrCode:   d.Code,
		attrReason: strings.Map(printable, d.Message),
		attrDied:   strconv.FormatInt(int64(gate.At(d.Died)), 10),
		attrAPI:    d.API,
		attrKey:    d.Key,
		attrID:     d.ID,
	}
	// SQS takes no empty attribute.
	maps.DeleteFunc(attributes, func(_, value string) bool { return value == "" })
	return queue.Outgoing{Body: d.Body, Attributes: attributes}
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
