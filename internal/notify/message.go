package notify

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/plainjson"
)

// maxReason is what is kept of an error's message when nothing else is left to drop.
const maxReason = 1 << 10

// ErrTooLarge matches a target's refusal of a message for its size.
var ErrTooLarge = errors.New("the message is too large")

// A Message is one announcement.
type Message struct {
	// ID is a [PlainID], and the same for each repeat.
	ID     string
	Result job.Result
	Link   string

	// eventType is set for webhooks, which have no envelope to carry it.
	eventType string
}

// A payload is a Message as a target receives it.
type payload struct {
	Type string `json:"type,omitempty"`
	job.Result
	BodyOmitted     bool   `json:"body_omitted,omitempty"`
	BodyLocation    string `json:"body_location,omitempty"`
	HeadersOmitted  bool   `json:"headers_omitted,omitempty"`
	MetadataOmitted bool   `json:"metadata_omitted,omitempty"`
}

// plainIDPattern matches what is valid both as a webhook-id, which has no dots, and as
// the ids of a FIFO queue.
var plainIDPattern = regexp.MustCompile(`^[\w-]{1,128}$`)

// PlainID returns id if every target can carry it, and otherwise its hash.
func PlainID(id string) string {
	if plainIDPattern.MatchString(id) {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:16])
}

// Deliver calls send with the result as JSON of at most limit bytes. To fit, it
// leaves out the body, then the headers, then the metadata, and says so. It also
// does that for as long as send's error matches [ErrTooLarge], since a target
// may be configured to accept less than limit.
func (m Message) Deliver(limit int, send func(text []byte) error) error {
	p := payload{Type: m.eventType, Result: m.Result}
	for {
		text, err := p.encode()
		if err != nil {
			return err
		}
		if len(text) > limit {
			err = fmt.Errorf("%w: %d bytes, where %d fit", ErrTooLarge, len(text), limit)
		} else {
			err = send(text)
		}
		if !errors.Is(err, ErrTooLarge) {
			return err
		}
		dropped := p.dropOnePart(m.Link)
		if !dropped {
			return err
		}
	}
}

// dropOnePart drops the part that matters least, if any is left to drop.
func (p *payload) dropOnePart(link string) (dropped bool) {
	switch {
	case len(p.Body) > 0 || len(p.BodyBase64) > 0:
		p.Body = nil
		p.BodyBase64 = nil
		p.BodyOmitted = true
		p.BodyLocation = link
	case len(p.Headers) > 0:
		p.Headers = nil
		p.HeadersOmitted = true
	case len(p.Metadata) > 0:
		p.Metadata = nil
		p.MetadataOmitted = true
	case p.Error != nil && len(p.Error.Message) > maxReason:
		shortened := strings.ToValidUTF8(p.Error.Message[:maxReason], "")
		p.Error = &job.Failure{Code: p.Error.Code, Message: shortened}
	default:
		return false
	}
	return true
}

// encode writes JSON that SQS accepts too: valid UTF-8 without a bare U+FFFE or
// U+FFFF. Raw JSON can hold those only inside strings.
func (p *payload) encode() ([]byte, error) {
	text, err := plainjson.Marshal(p)
	if err != nil {
		return nil, fmt.Errorf("encoding the result: %w", err)
	}
	text = bytes.ToValidUTF8(text, []byte("\ufffd"))
	text = bytes.ReplaceAll(text, []byte("\ufffe"), []byte(`\ufffe`))
	return bytes.ReplaceAll(text, []byte("\uffff"), []byte(`\uffff`)), nil
}
