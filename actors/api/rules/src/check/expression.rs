//! Fields that hold an expression in CEL.

use super::Field;

pub fn expression(field: Field) {
    field.missing_if(field.text().trim().is_empty(), "");
}
