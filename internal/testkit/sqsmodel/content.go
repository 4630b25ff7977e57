package sqsmodel

import (
	"bytes"
	"crypto/md5"
	"encoding/hex"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// SQS's bounds on what goes with a body.
const (
	maxAttributes         = 10
	maxAttributeNameBytes = 256
	maxGroupBytes         = 128
)

var (
	attributeName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	decimal       = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
)

// content is what a sender gives. It never changes, so copies share it.
type content struct {
	body, md5  string
	group      string
	trace      string
	attributes map[string]types.MessageAttributeValue
	size       int
}

// newContent checks an entry and copies its content.
func newContent(entry *types.SendMessageBatchRequestEntry) (content, error) {
	body := aws.ToString(entry.MessageBody)
	sum := md5.Sum([]byte(body))
	trace := entry.MessageSystemAttributes[string(types.MessageSystemAttributeNameAWSTraceHeader)]
	c := content{
		body:  body,
		md5:   hex.EncodeToString(sum[:]),
		group: aws.ToString(entry.MessageGroupId),
		trace: aws.ToString(trace.StringValue),
		size:  len(body),
	}
	err := c.copyAttributes(entry.MessageAttributes)
	switch {
	case body == "":
		err = invalidf("the message has no body")
	case c.size > maxMessageBytes:
		err = invalidf("the message has %d bytes, over %d", c.size, maxMessageBytes)
	case strings.ContainsFunc(body, forbidden):
		err = &types.InvalidMessageContents{Message: new("the body holds a character that SQS does not allow")}
	case entry.MessageGroupId != nil && !validGroup(c.group):
		err = invalidf("MessageGroupId %q is not 1 to %d ASCII letters, digits and punctuation marks",
			c.group, maxGroupBytes)
	case entry.MessageDeduplicationId != nil:
		err = invalidf("MessageDeduplicationId is only for FIFO queues")
	}
	if !utf8.ValidString(body) { // the SDK's JSON encoder replaces each bad byte
		c.body = string([]rune(body))
	}
	return c, err
}

func forbidden(r rune) bool {
	isControl := r < ' ' && r != '\t' && r != '\n' && r != '\r'
	return isControl || r == 0xFFFE || r == 0xFFFF
}

func validGroup(id string) bool {
	notPrintable := func(r rune) bool { return r <= ' ' || r > '~' }
	return id != "" && len(id) <= maxGroupBytes && !strings.ContainsFunc(id, notPrintable)
}

func (c *content) copyAttributes(attributes map[string]types.MessageAttributeValue) error {
	if len(attributes) == 0 {
		return nil
	}
	if len(attributes) > maxAttributes {
		return invalidf("the message has %d attributes, over %d", len(attributes), maxAttributes)
	}
	c.attributes = make(map[string]types.MessageAttributeValue, len(attributes))
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		attribute := attributes[name]
		kind := aws.ToString(attribute.DataType)
		text := aws.ToString(attribute.StringValue)
		if !validAttributeName(name) || !validAttribute(kind, text, attribute.BinaryValue) {
			return invalidf("the message attribute %q has an invalid name, type or value", name)
		}
		kept := types.MessageAttributeValue{DataType: &kind, BinaryValue: bytes.Clone(attribute.BinaryValue)}
		if text != "" {
			kept.StringValue = &text
		}
		c.attributes[name] = kept
		c.size += len(name) + len(kind) + len(text) + len(attribute.BinaryValue)
	}
	return nil
}

func validAttributeName(name string) bool {
	lower := strings.ToLower(name)
	reserved := strings.HasPrefix(lower, "aws.") || strings.HasPrefix(lower, "amazon.")
	return !reserved && len(name) <= maxAttributeNameBytes && attributeName.MatchString(name)
}

func validAttribute(kind, text string, data []byte) bool {
	base, _, _ := strings.Cut(kind, ".")
	switch base {
	case "String":
		return text != "" && data == nil && !strings.ContainsFunc(text, forbidden)
	case "Number":
		return data == nil && decimal.MatchString(text)
	case "Binary":
		return text == "" && len(data) > 0
	}
	return false
}
