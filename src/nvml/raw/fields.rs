//! Batched field values, with the scopes and value types that `nvml-wrapper` lacks.

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings as sys;

use super::{Gpu, Plain};
use crate::nvml::calls::cause_of;
use crate::nvml::session::DriverVersion;
use crate::reading::{Cause, Raw, Reading, within};

#[derive(Clone, Copy)]
pub struct Field {
    /// One of [`field_id`](crate::nvml::field_id).
    pub id: u32,
    /// The link, for fields that exist per link.
    pub scope: u32,
}

impl Gpu {
    /// Reads fields of the whole GPU in one call.
    pub fn fields<const N: usize>(&self, ids: [u32; N]) -> [Reading<f64>; N] {
        let values = self.scoped_fields(&ids.map(|id| Field { id, scope: 0 }));
        std::array::from_fn(|position| values[position])
    }

    /// Gives one reading per field, in the order asked.
    pub fn scoped_fields(&self, fields: &[Field]) -> Vec<Reading<f64>> {
        let id = |field: &Field| driver_id(self.session.driver_version, field.id);
        let known = fields.iter().filter_map(|field| Some(Field { id: id(field).ok()?, ..*field }));
        let mut answers = self.field_values(known).into_iter();
        let answer = |field| id(field).and_then(|_| answers.next().expect("one answer per field"));
        fields.iter().map(answer).collect()
    }

    /// Takes the driver's own numbers.
    fn field_values(&self, fields: impl Iterator<Item = Field>) -> Vec<Reading<f64>> {
        let request = |field: Field| sys::nvmlFieldValue_t {
            fieldId: field.id,
            scopeId: field.scope,
            ..Plain::zero()
        };
        let mut values: Vec<_> = fields.map(request).collect();
        let Some(first) = values.first().map(|value| value.fieldId) else { return Vec::new() };
        let batch = self.read_of("nvmlDeviceGetFieldValues", first, |device| {
            let get = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
            // SAFETY: the pointer and the count describe `values`.
            nvml_try(unsafe { get(self.handle, values.len() as i32, values.as_mut_ptr()) })?;
            // A batch in which every field failed alike has failed, whatever its own status says.
            let status = values[0].nvmlReturn;
            if values.iter().all(|value| value.nvmlReturn == status) {
                nvml_try(status)
            } else {
                Ok(())
            }
        });
        let read = |field: &sys::nvmlFieldValue_t| match field.nvmlReturn {
            0 => number(field.valueType, field.value),
            status => Err(cause_of(&NvmlError::from(status))),
        };
        values.iter().map(|field| batch.and_then(|()| read(field))).collect()
    }
}

/// The constants have driver 575's numbers. It put five fields in at 251, where 570 has those for
/// power smoothing, and 580.82 moved the five to the end.
fn driver_id(driver: Option<DriverVersion>, id: u32) -> Reading<u32> {
    match (id, driver) {
        (..=250 | 274.., _) | (_, Some((575..580, _) | (580, ..82))) => Ok(id),
        (_, None) | (251..=255, Some((..575, _))) => Err(Cause::OLD_DRIVER),
        (251..=255, _) => Ok(id + 18),
        (256..=273, _) => Ok(id - 5),
    }
}

pub(super) fn number(kind: sys::nvmlValueType_t, value: sys::nvmlValue_t) -> Reading<f64> {
    // The fields that we read are counts, flags and readings above zero.
    let signed = |value: i64| value.cast_unsigned().known();
    // SAFETY: the union was zeroed whole, and any bits are a valid value of any of its members.
    unsafe {
        match kind {
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE => {
                within(value.dVal, f64::MIN, f64::MAX)
            }
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => value.uiVal.known(),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG => value.ulVal.known(),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => value.ullVal.known(),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => signed(value.sllVal),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => signed(value.siVal.into()),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => {
                (value.usVal != u16::MAX).then_some(value.usVal.into()).ok_or(Cause::NO_DATA)
            }
            _ => Err(Cause::UNSUPPORTED),
        }
    }
}
