package route

import (
	"net/http"

	"github.com/ciresk/ciresk/frontend/api"
)

// Status is the HTTP status of an answer with the given error.
func Status(code api.Code) int {
	switch code {
	case api.CodeUsage, api.CodeInvalidBlob:
		return http.StatusBadRequest
	case api.CodeUnauthenticated:
		return http.StatusUnauthorized
	case api.CodeForbidden, api.CodePolicy:
		return http.StatusForbidden
	case api.CodeNotFound:
		return http.StatusNotFound
	case api.CodeMissingBlobs, api.CodeCancelled:
		return http.StatusConflict
	case api.CodeLimitExceeded:
		return http.StatusRequestEntityTooLarge
	case api.CodeInvalidManifest:
		return http.StatusUnprocessableEntity
	case api.CodeBudgetExceeded, api.CodeConcurrencyLimited, api.CodeRateLimited:
		return http.StatusTooManyRequests
	case api.CodeUnavailable:
		return http.StatusServiceUnavailable
	case api.CodeTimedOut:
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}
