package dynamogate

import (
	"errors"

	"github.com/aws/smithy-go"

	"github.com/sluice/sluice/internal/gate"
)

// classify marks the errors that mean a wrong table or wrong credentials.
func classify(err error) error {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return err
	}
	switch apiErr.ErrorCode() {
	case "ResourceNotFoundException", "ValidationException", "AccessDeniedException",
		"UnrecognizedClientException", "ExpiredTokenException", "InvalidSignatureException",
		"IncompleteSignatureException", "MissingAuthenticationTokenException":
		return gate.Permanent(err)
	}
	return err
}
