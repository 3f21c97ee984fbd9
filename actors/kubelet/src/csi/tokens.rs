//! The service account tokens that a driver asks for in its CSIDriver's `tokenRequests`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde_json::{Value, json};
use troupe_model::{Json, time};

use crate::error::Result;
use crate::inputs::{Inputs, SourceCache};

const ATTRIBUTE: &str = "csi.storage.k8s.io/serviceAccount.tokens";
const DEFAULT_SECONDS: i64 = 3600;

/// The entry of the volume's context that holds a token of the pod's for each audience, if any is requested.
pub async fn attribute(inputs: &Inputs<'_>, requests: &[Value]) -> Result<Option<(String, String)>> {
    // The pod's own cache would have them renewed, though only the next call to the driver could deliver them.
    let mut inputs = Inputs { sources: &mut SourceCache::default(), ..*inputs };
    let mut tokens = json!({});
    for request in requests {
        let audience = request["audience"].text();
        let token = inputs.token(audience, request["expirationSeconds"].as_i64().unwrap_or(DEFAULT_SECONDS)).await?;
        tokens.set(audience, json!({"token": token, "expirationTimestamp": expiry(&token).map(time::seconds)}));
    }
    Ok((!requests.is_empty()).then(|| (ATTRIBUTE.into(), tokens.to_string())))
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    Timestamp::from_second(claims["exp"].as_i64()?).ok()
}
